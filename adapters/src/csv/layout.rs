//! Finds a file's separator and header row, by looking for the columns that the site file names.

use csv::{Reader, ReaderBuilder, StringRecord};
use unstrand_controller::problem::{FileError, suggest};

use super::Config;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MOST_TITLE_ROWS: usize = 100;

pub(super) struct Layout<'a> {
    config: &'a Config,
    text: &'a str,
    pub separator: u8,
    header: StringRecord,
    /// The rows up to and including the header.
    heading_rows: usize,
    pub time_column: usize,
    /// One for each of the config's points.
    pub columns: Vec<usize>,
}

impl<'a> Layout<'a> {
    pub fn find(config: &'a Config, text: &'a str) -> Result<Self, FileError> {
        let wanted =
            || [&config.time_column].into_iter().chain(config.points.iter().map(|(_, column)| column));
        let candidates = SEPARATORS.into_iter().flat_map(|separator| {
            let rows = reader(text, separator).into_records().map_while(Result::ok).take(MOST_TITLE_ROWS);
            rows.enumerate().map(move |(index, header)| (separator, index, header))
        });
        let best = candidates.min_by_key(|(_, index, header)| {
            let cells: std::collections::HashSet<_> = header.iter().map(plain).collect();
            (
                wanted().filter(|name| !cells.contains(&plain(name))).count(),
                std::cmp::Reverse(header.len()),
                *index,
            )
        });
        let (separator, index, header) =
            best.ok_or_else(|| FileError::new(&config.path, None, "is empty; export it again"))?;
        let mut layout = Self {
            config,
            text,
            separator,
            header,
            heading_rows: index + 1,
            time_column: 0,
            columns: Vec::new(),
        };
        layout.columns = wanted().map(|name| layout.column(name)).collect::<Result<_, _>>()?;
        layout.time_column = layout.columns.remove(0);
        Ok(layout)
    }

    fn column(&self, name: &str) -> Result<usize, FileError> {
        let matching = |is_match: &dyn Fn(&str) -> bool| -> Vec<usize> {
            self.header
                .iter()
                .enumerate()
                .filter(|(_, cell)| is_match(cell))
                .map(|(index, _)| index)
                .collect()
        };
        let mut found = matching(&|cell| cell.trim() == name.trim());
        if found.is_empty() {
            found = matching(&|cell| plain(cell) == plain(name));
        }
        match found[..] {
            [column] => Ok(column),
            [] => Err(self.error(
                &self.header,
                format!("there is no column `{name}`; {}", suggest(name, self.header.iter().map(str::trim))),
            )),
            _ => Err(self.error(
                &self.header,
                format!("{} columns are called `{name}`; rename all but one", found.len()),
            )),
        }
    }

    pub fn width(&self) -> usize {
        self.header.len()
    }

    /// Visits each row after the header, until `visit` fails or says to stop.
    pub fn each_row(
        &self,
        mut visit: impl FnMut(&StringRecord) -> Result<bool, FileError>,
    ) -> Result<(), FileError> {
        let (mut rows, mut row, mut count) = (reader(self.text, self.separator), StringRecord::new(), 0);
        while rows
            .read_record(&mut row)
            .map_err(|cause| FileError::new(&self.config.path, None, cause.to_string()))?
        {
            count += 1;
            if count > self.heading_rows && !visit(&row)? {
                break;
            }
        }
        Ok(())
    }

    pub fn error(&self, row: &StringRecord, message: String) -> FileError {
        // A row's position lies before any blank lines that lead up to it.
        let position = row.position().map_or(0, |position| position.byte() as usize);
        let rest = self.text.get(position..).unwrap_or_default().trim_start_matches(['\r', '\n']);
        let line = 1 + self.text[..self.text.len() - rest.len()].matches('\n').count();
        FileError::new(&self.config.path, Some(line), message).quoting(self.text)
    }
}

fn reader(text: &str, separator: u8) -> Reader<&[u8]> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// A column's name without what varies between exports: case, spacing and quotes.
fn plain(name: &str) -> String {
    name.chars()
        .filter(|&c| !c.is_whitespace() && !matches!(c, '_' | '"'))
        .flat_map(char::to_lowercase)
        .collect()
}
