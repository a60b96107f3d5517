//! Tables for people to read.

use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};

use super::terminal::printable;

const WIDTH: u16 = 100;

/// The first column is cut into lines where the table would be too wide.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.column_iter_mut().skip(1).for_each(|column| _ = column.set_constraint(ColumnConstraint::ContentWidth));
    table.trim_fmt()
}
