//! The live view's lines, for any size of terminal. No I/O.

use std::env;

use crossterm::style::Color;
use gpushare_units::Bytes;

use crate::live::Row;
use crate::terminal::{coloured, counted, plain};

const MEMORY_WIDTH: usize = "1023Mi/79.6Gi".len();
const TIME_WIDTH: usize = "100% 100:100".len();
const STATUS_WIDTH: usize = "OutOfMemory".len();
const WAITS: &str = "THROTTLED CONTENDED    PEAK";
/// Besides the name and the bars.
const FIXED: usize = 1 + 1 + MEMORY_WIDTH + 2 + 1 + TIME_WIDTH + 2 + STATUS_WIDTH;
const SHORTEST_BAR: usize = 8;
const LONGEST_BAR: usize = 32;

pub struct Frame {
    pub rows: Vec<Row>,
    pub gaps: Vec<String>,
}

pub struct View {
    scope: String,
    with_namespace: bool,
    /// Used, allowed, beyond the limit, and the mark for a cut.
    glyphs: [char; 4],
}

struct Widths {
    name: usize,
    bar: usize,
    with_waits: bool,
}

/// Text and its colour.
type Line = Vec<(String, Option<Color>)>;

impl View {
    pub fn new(scope: String, with_namespace: bool) -> Self {
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].map(|name| env::var(name).unwrap_or_default());
        let locale = locale.iter().find(|it| !it.is_empty());
        let is_unicode =
            locale.is_some_and(|it| it.to_lowercase().replace('-', "").contains("utf8"));
        let glyphs = if is_unicode { ['█', '░', '·', '…'] } else { ['#', '-', '.', '~'] };
        Self { scope, with_namespace, glyphs }
    }

    /// Exactly `height` lines. `top`, the first that is shown of the tenants', is brought into range.
    pub fn lines(
        &self,
        frame: &Frame,
        columns: usize,
        height: usize,
        top: &mut usize,
    ) -> Vec<String> {
        let widths = self.widths(&frame.rows, columns);
        let mut body = Vec::new();
        let gpus = Vec::from_iter(
            frame.rows.chunk_by(|a, b| (&a.node, a.gpu_uuid) == (&b.node, b.gpu_uuid)),
        );
        for rows in &gpus {
            body.extend([Line::new(), gpu_line(&rows[0])]);
            body.extend(rows.iter().map(|row| self.tenant_line(row, &widths)));
        }
        let room = height.saturating_sub(3);
        *top = (*top).min(body.len().saturating_sub(room));
        let footer = match &frame.gaps[..] {
            [] if body.len() > room => (
                format!(
                    "lines {}-{} of {}; arrows scroll, q quits",
                    *top + 1,
                    *top + room,
                    body.len()
                ),
                Color::DarkGrey,
            ),
            [] => ("q quits".into(), Color::DarkGrey),
            [gap] => (plain(gap), Color::Red),
            [gap, more @ ..] => (format!("({} more) {}", more.len(), plain(gap)), Color::Red),
        };
        let mut lines = vec![self.title(&frame.rows, &gpus), vec![(heading(&widths), None)]];
        lines.extend(body.into_iter().skip(*top).take(room));
        lines.resize(height.saturating_sub(1), Line::new());
        lines.push(vec![(footer.0, Some(footer.1))]);
        lines.iter().map(|line| fitted(line, columns)).collect()
    }

    fn title(&self, rows: &[Row], devices: &[&[Row]]) -> Line {
        let tenants =
            std::collections::HashSet::<_>::from_iter(rows.iter().map(|it| &it.tenant.id));
        let cpus = devices.iter().filter(|rows| rows[0].gpu_index.is_none()).count();
        let (tenants, mut gpus) =
            (counted(tenants.len(), "tenant"), counted(devices.len() - cpus, "GPU"));
        if cpus > 0 {
            gpus += &format!(" and {}", counted(cpus, "CPU"));
        }
        let simulated = rows.iter().any(|row| row.simulated).then(|| "  SIMULATED".into());
        let title = format!("gpushare top: {tenants} on {gpus} {}", plain(&self.scope));
        vec![(title, None), (simulated.unwrap_or_default(), Some(Color::Yellow))]
    }

    fn name(&self, row: &Row) -> String {
        plain(&if self.with_namespace {
            format!("{}/{}", row.namespace, row.pod)
        } else {
            row.pod.clone()
        })
    }

    fn widths(&self, rows: &[Row], columns: usize) -> Widths {
        let longest = rows.iter().map(|row| self.name(row).chars().count()).fold(4, usize::max);
        let spare = columns.saturating_sub(FIXED + 1);
        let with_waits = spare >= longest + 4 * SHORTEST_BAR + WAITS.len() + 2;
        let spare = spare - if with_waits { WAITS.len() + 2 } else { 0 };
        let name = longest.min(spare.saturating_sub(2 * SHORTEST_BAR).max(12));
        Widths { name, bar: (spare.saturating_sub(name) / 2).min(LONGEST_BAR), with_waits }
    }

    fn tenant_line(&self, row: &Row, widths: &Widths) -> Line {
        let fullness = row.memory_used_bytes.0 as f64 / row.memory_limit_bytes.0.max(1) as f64;
        let memory = format!("{}/{}", brief(row.memory_used_bytes), brief(row.memory_limit_bytes));
        let time =
            format!("{:3.0}% {}:{}", row.gpu_percent, row.request_percent, row.limit_percent);
        let mut line = vec![(
            format!("{:1$}  ", self.shortened(&self.name(row), widths.name), widths.name),
            None,
        )];
        let colour = if fullness >= 0.95 { Color::Yellow } else { Color::Blue };
        line.extend(self.bar(widths.bar, fullness, 1.0, colour));
        line.push((format!(" {memory:MEMORY_WIDTH$}  "), None));
        let limit = f64::from(row.limit_percent) / 100.0;
        line.extend(self.bar(widths.bar, row.gpu_percent / 100.0, limit, Color::Green));
        line.push((format!(" {time:TIME_WIDTH$}  "), None));
        if widths.with_waits {
            let (limit, others) = (row.held_by_limit_percent, row.held_by_contention_percent);
            line.push((
                format!("{limit:8.0}% {others:8.0}% {:>7}  ", brief(row.memory_peak_bytes)),
                None,
            ));
        }
        let colour = match &*row.status {
            "Running" | "Borrowed" | "Moving" => None,
            "Idle" => Some(Color::DarkGrey),
            "Throttled" | "Contended" => Some(Color::Yellow),
            _ => Some(Color::Red),
        };
        line.push((plain(&row.status), colour));
        line
    }

    fn bar(&self, width: usize, used: f64, allowed: f64, colour: Color) -> Line {
        // Anything at all shows.
        let cells = |part: f64| {
            ((part * width as f64).round() as usize).max((part > 0.0).into()).min(width)
        };
        let (used, allowed) = (cells(used), cells(allowed.max(used)));
        let run = |glyph: usize, count| self.glyphs[glyph].to_string().repeat(count);
        let rest = run(1, allowed - used) + &run(2, width - allowed);
        vec![(run(0, used), Some(colour)), (rest, Some(Color::DarkGrey))]
    }

    /// From the middle, since replicas differ in their ends.
    fn shortened(&self, name: &str, width: usize) -> String {
        let mut letters = Vec::from_iter(name.chars());
        if letters.len() > width {
            letters.splice(width - 6..letters.len() - 5, [self.glyphs[3]]);
        }
        letters.into_iter().collect()
    }
}

fn heading(&Widths { name, bar, with_waits }: &Widths) -> String {
    let (memory, time) = (bar + 1 + MEMORY_WIDTH, bar + 1 + TIME_WIDTH);
    let waits = if with_waits { format!("{WAITS}  ") } else { String::new() };
    format!(
        "{:name$}  {:memory$}  {:time$}  {waits}STATUS",
        "NAME", "MEMORY used/quota", "TIME request:limit"
    )
}

fn gpu_line(row @ Row { node, gpu, .. }: &Row) -> Line {
    let model = gpu.model.trim_start_matches("NVIDIA ");
    let (granted, all) = (brief(gpu.granted.memory), brief(gpu.allocatable));
    let fault = gpu.fault.as_ref().map(|fault| format!(" {}", plain(&fault.reason)));
    vec![
        (plain(&format!("{node} {}", row.device().trim_start_matches("the "))), Some(Color::Cyan)),
        (fault.unwrap_or_default(), Some(Color::Red)),
        (
            plain(&format!("  granted {granted} of {all} and {}%  {model}", gpu.granted.percent)),
            Some(Color::DarkGrey),
        ),
    ]
}

/// At most six characters.
fn brief(bytes: Bytes) -> String {
    let text = bytes.to_string();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number
        .split_once('.')
        .map_or(number, |(whole, _)| &number[..number.len().min(4).max(whole.len())]);
    let number = if number.contains('.') {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    };
    format!("{number}{unit}")
}

fn fitted(line: &Line, mut columns: usize) -> String {
    let piece = |(text, colour): &(String, Option<Color>)| {
        let text = String::from_iter(text.chars().take(columns));
        columns -= text.chars().count();
        colour.map_or(text.clone(), |colour| coloured(&text, colour))
    };
    line.iter().map(piece).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::{report, rows};

    fn lines(
        pod: &str,
        tenants: usize,
        columns: usize,
        height: usize,
        mut top: usize,
    ) -> Vec<String> {
        let mut report = report(110.0, "10:50", [25.0, 0.0, 0.0]);
        report.tenants[0].owner.pod = pod.into();
        report.tenants[0].gpus[0].memory.used = Bytes::gib(3);
        report.tenants = vec![report.tenants[0].clone(); tenants];
        let frame = Frame { rows: rows(&[], &[report]), gaps: Vec::new() };
        let view =
            View { scope: "here".into(), with_namespace: false, glyphs: ['#', '-', '.', '~'] };
        // These tests may themselves be run in a terminal.
        let uncoloured = |line: &String| {
            let mut parts = line.split('\x1b');
            String::from_iter(
                parts.next().into_iter().chain(parts.map(|it| it.split_once('m').unwrap().1)),
            )
        };
        view.lines(&frame, columns, height, &mut top).iter().map(uncoloured).collect()
    }

    #[test]
    fn a_long_name_keeps_its_end_and_the_bars_show_use_within_the_limit() {
        let row = "inference-serv~x2x9k  ######-- 3Gi/4Gi        ##--....  25% 10:50    Running";
        assert_eq!(lines("inference-server-7d9c5b6f8d-x2x9k", 1, 80, 6, 0)[4], row);
    }

    #[test]
    fn every_size_of_terminal_is_filled_and_never_overrun() {
        for (columns, height) in
            (0..200).flat_map(|columns| [1, 2, 4, 30].map(|height| (columns, height)))
        {
            let lines = lines(&"long".repeat(20), 9, columns, height, usize::MAX);
            assert_eq!(lines.len(), height);
            assert!(lines.iter().all(|line| line.chars().count() <= columns), "{lines:?}");
            assert!(
                columns < 80 || height < 4 || lines.iter().any(|line| line.ends_with("Running"))
            );
        }
    }

    #[test]
    fn a_name_cannot_command_the_terminal() {
        assert!(lines("a\x1b[2J\r", 1, 160, 6, 0)[4].starts_with(r"a\u{1b}[2J\r  "));
    }

    #[test]
    fn amounts_fit_their_column() {
        let amounts = [
            0,
            520 << 20,
            (1 << 30) - 1,
            1544 << 20,
            81_079 << 20,
            100 << 30,
            (10 << 30) + (50 << 20),
        ];
        assert_eq!(
            amounts.map(|it| brief(Bytes(it))),
            ["0B", "520Mi", "1023Mi", "1.5Gi", "79.1Gi", "100Gi", "10Gi"]
        );
    }
}
