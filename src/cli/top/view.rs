//! Draws a line for the daemon, and a box of three graphs for each model.

use std::{collections::VecDeque, time::Duration};

use bytesize::ByteSize;
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Stylize},
    text::{Line, Span},
    widgets::{Block, BorderType, Padding, Paragraph, RenderDirection, Sparkline, Wrap},
};

use super::history::{History, Sample};
use crate::{
    api::control::{ModelStatus, State, Status},
    cli::terminal::printable,
};

/// The least and the most rows of a model's box.
const BOX_ROWS: (u16, u16) = (6, 14);

/// `first_shown` is the model at the top. It is moved back if that leaves room unused.
pub fn draw(frame: &mut Frame, history: &History, first_shown: &mut usize) {
    let rows = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
    let [header, body, footer] = Layout::vertical(rows).areas(frame.area());
    frame.render_widget(headline(history), header);

    let models = &history.status.models;
    let shown = models.len().min((body.height / BOX_ROWS.0).max(1).into());
    *first_shown = (*first_shown).min(models.len() - shown);
    let boxes = Layout::vertical(vec![Constraint::Max(BOX_ROWS.1); shown]).split(body);
    for (model, &area) in models[*first_shown..].iter().zip(boxes.iter()) {
        draw_model(frame, area, model, &history.samples[&model.name], history.error.is_some());
    }

    let mut help = "q quits; a column is a second".to_owned();
    if shown < models.len() {
        help += &format!("; ↑↓ scroll (models {}-{} of {})", *first_shown + 1, *first_shown + shown, models.len());
    }
    frame.render_widget(help.dim(), footer);
}

fn headline(history: &History) -> Span<'static> {
    if let Some(error) = &history.error {
        return printable(error.lines().next().unwrap_or_default()).red().bold();
    }
    let Status { version, health, listen, uptime_seconds, .. } = &history.status;
    let uptime = humantime::format_duration(Duration::from_secs(*uptime_seconds));
    printable(&format!("paced {version} is {health} on http://{listen}, up {uptime}")).bold()
}

fn draw_model(frame: &mut Frame, area: Rect, model: &ModelStatus, samples: &VecDeque<Sample>, is_out_of_date: bool) {
    let state = match &model.state {
        _ if is_out_of_date => "unknown".red(),
        State::Unloaded => "unloaded".dim(),
        State::Loading => "loading".yellow(),
        State::Failed { .. } => "failed".red(),
        State::Ready { .. } if model.swapping => "ready, and loading a new version".yellow(),
        State::Ready { .. } if model.swap_error.is_some() => "ready, but its new version failed to load".yellow(),
        State::Ready { formats, weight_bytes, .. } => {
            printable(&format!("ready, {formats}, {}, {}", ByteSize(*weight_bytes), model.placement)).green()
        }
    };
    let title = Line::from(vec![format!(" {} ", printable(&model.name)).bold(), state, " ".into()]);
    let border = Block::bordered().border_type(BorderType::Rounded).padding(Padding::horizontal(1)).title(title);
    let inside = border.inner(area);
    frame.render_widget(border, area);
    if let State::Failed { error } = &model.state {
        let lines: Vec<_> = error.lines().map(|line| Line::from(printable(line))).collect();
        return frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }), inside);
    }

    let [speed, kv, queue] = Layout::horizontal([Constraint::Fill(1); 3]).spacing(2).areas(inside);
    let now = samples[0];
    let mut graph =
        |area: Rect, colour: Color, now: String, value: fn(&Sample) -> f64, note: &dyn Fn(f64) -> String| {
            let values: Vec<_> = samples.iter().take(area.width.into()).map(value).collect();
            let peak = values.iter().copied().fold(0.0, f64::max);
            let labels = Block::new().title(now.fg(colour).bold()).title_bottom(note(peak).dim());
            let heights = values.iter().map(|value| (value / peak * 1000.0) as u64);
            let bars = Sparkline::default().data(heights).max(1000).direction(RenderDirection::RightToLeft);
            frame.render_widget(bars.fg(colour).block(labels), area);
        };
    let label = format!("{:.1} tokens/s", now.tokens_per_second);
    graph(speed, Color::Green, label, |sample| sample.tokens_per_second, &|peak| format!("peak {peak:.1}"));
    let label = format!("KV in use {}", ByteSize(now.kv_used_bytes));
    let cached = |_| format!("cached {}", ByteSize(now.kv_cached_bytes));
    graph(kv, Color::Cyan, label, |sample| sample.kv_used_bytes as f64, &cached);
    let label = format!("{} running, {} waiting", now.running, now.waiting);
    let requests = |sample: &Sample| (sample.running + sample.waiting) as f64;
    graph(queue, Color::Magenta, label, requests, &|peak| format!("peak {peak} in all"));
}
