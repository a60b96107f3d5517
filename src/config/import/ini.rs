//! The syntax of tp906's `models.ini`.

use std::{collections::HashMap, ops::Range};

use crate::config::problem::Problem;

const COMMENT_MARKS: [char; 2] = [';', '#'];

pub struct Section<'a> {
    pub name: &'a str,
    pub line: Line,
    pub settings: Vec<Setting<'a>>,
}

pub struct Setting<'a> {
    /// In lower case.
    pub key: String,
    pub value: &'a str,
    /// A comment starts right after the value, and may have been meant as part of it.
    pub is_cut: bool,
    pub line: Line,
}

pub struct Line {
    pub number: usize,
    pub span: Range<usize>,
}

/// No two sections have one name, and no section has a key twice.
pub fn parse(text: &str) -> Result<Vec<Section<'_>>, Problem> {
    let mut sections = Vec::<Section>::new();
    let (mut name_lines, mut key_lines) = (HashMap::new(), HashMap::new());
    for (line, content) in lines(text) {
        let problem = |message: &str| Problem::new(line.span.clone(), message);
        if content.contains(|c: char| c.is_control() && c != '\t') {
            return Err(problem("this line has a control character, or ends in CR without LF"));
        }
        if let Some(rest) = content.strip_prefix('[') {
            let name = section_name(rest).ok_or_else(|| problem("expected a model's name, as in `[name]`"))?;
            if let Some(first) = name_lines.insert(name, line.number) {
                return Err(problem(&format!("line {first} already has a model named {name:?}")));
            }
            key_lines.clear();
            sections.push(Section { name, line, settings: Vec::new() });
        } else {
            let (key, value, is_cut) = setting(content).ok_or_else(|| problem("expected `key = value` or `[name]`"))?;
            let section = sections.last_mut().ok_or_else(|| problem("this comes before the first `[name]`"))?;
            if let Some(first) = key_lines.insert(key.clone(), line.number) {
                return Err(problem(&format!("line {first} already sets `{key}` for this model")));
            }
            section.settings.push(Setting { key, value, is_cut, line });
        }
    }
    Ok(sections)
}

/// Trimmed, and without those that are blank or all comment. A lone CR could hide lines in a comment.
fn lines(text: &str) -> impl Iterator<Item = (Line, &str)> {
    let mut end = 0;
    (1..).zip(text.split_inclusive('\n')).filter_map(move |(number, whole)| {
        end += whole.len();
        let (start, content) = (end - whole.trim_start().len(), whole.trim());
        let is_needed = !is_comment(content) || content.contains('\r');
        is_needed.then_some((Line { number, span: start..start + content.len() }, content))
    })
}

fn is_comment(text: &str) -> bool {
    text.trim_start().chars().next().is_none_or(|first| COMMENT_MARKS.contains(&first))
}

fn section_name(after_bracket: &str) -> Option<&str> {
    let (name, rest) = after_bracket.split_once(']')?;
    Some(name.trim()).filter(|name| !name.is_empty() && !name.contains('\t') && is_comment(rest))
}

fn setting(content: &str) -> Option<(String, &str, bool)> {
    let (key, rest) = content.split_once('=')?;
    let (key, rest) = (key.trim_end(), rest.trim_start());
    if key.is_empty() || key.contains(COMMENT_MARKS) {
        return None;
    }
    let (value, is_cut) = match rest.chars().next() {
        Some(quote @ ('"' | '\'')) => (rest[1..].split_once(quote).filter(|(_, after)| is_comment(after))?.0, false),
        _ => match rest.split_once(COMMENT_MARKS) {
            Some((value, _)) => (value, value.ends_with(|last: char| !last.is_whitespace())),
            None => (rest, false),
        },
    };
    Some((key.to_lowercase(), value.trim(), is_cut))
}
