//! Which column of a file holds the arrival times, and what its values mean.
//!
//! Where a file can be read in two ways that give different times, it is refused,
//! with the line that shows it and the flag that settles it.

use std::borrow::Cow;

use clap::ValueEnum;
use jiff::civil::Date;
use simmer_client::v1::Error;
use simmer_model::Millis;
use simmer_model::text::quoted;

use super::table::{self, Table};
use super::times::{Cell, Moment, Number};
use crate::files::{self, bad};

/// The replay takes a step every tenth of a second, except while the pool is quiet.
const LONGEST_SPAN: f64 = 400.0 * 86_400_000.0;
const TIME_WORDS: [&str; 14] = [
    "t",
    "ts",
    "time",
    "timestamp",
    "datetime",
    "date",
    "arrival",
    "arrivals",
    "arrived",
    "start",
    "created",
    "at",
    "epoch",
    "offset",
];

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "For a trace that is ambiguous")]
pub struct Hints {
    /// The column with the times: its name, or its number from 1
    #[arg(long)]
    pub column: Option<String>,

    /// What its numbers count [default: from the column's name or the size of a Unix time, else seconds]
    #[arg(long)]
    pub unit: Option<Unit>,

    /// The decimal mark of its numbers
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Mark>,

    /// Which comes first in a date such as 01/02/2026
    #[arg(long, value_name = "PART")]
    pub date_first: Option<First>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Unit {
    #[value(aliases = ["sec", "secs", "second", "seconds"])]
    S,
    #[value(aliases = ["msec", "millis", "milliseconds"])]
    Ms,
    #[value(aliases = ["usec", "micros", "microseconds"])]
    Us,
    #[value(aliases = ["nanos", "nanoseconds"])]
    Ns,
    #[value(alias = "min")]
    Minutes,
    Hours,
    /// A spreadsheet's dates
    Days,
}

impl Unit {
    /// Its name, and its length in milliseconds.
    fn measure(self) -> (&'static str, f64) {
        match self {
            Self::S => ("seconds", 1e3),
            Self::Ms => ("milliseconds", 1.0),
            Self::Us => ("microseconds", 1e-3),
            Self::Ns => ("nanoseconds", 1e-6),
            Self::Minutes => ("minutes", 6e4),
            Self::Hours => ("hours", 3.6e6),
            Self::Days => ("days", 8.64e7),
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Mark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum First {
    Day,
    Month,
}

#[derive(Debug, PartialEq)]
pub struct Trace {
    /// In order, from 0.
    pub arrivals: Vec<Millis>,
    /// How the file was understood.
    pub reading: String,
}

/// One row's time, as it stands in the file.
struct Entry<'a> {
    line: u64,
    text: Cow<'a, str>,
}

impl Entry<'_> {
    fn error(&self, complaint: &str) -> Error {
        bad(format_args!("line {}: {} {complaint}", self.line, quoted(&self.text)))
    }
}

pub fn read(bytes: &[u8], hints: &Hints) -> Result<Trace, Error> {
    // Times are ASCII, so the encoding of the other columns does not matter.
    let text = files::decode(bytes).or_else(|why| match bytes.contains(&0) {
        true => Err(why),
        false => Ok(String::from_utf8_lossy(bytes).into_owned()),
    })?;
    let table = table::read(&text, hints)?;
    let column = choose_column(&table, hints.column.as_deref())?;
    let name = table.header.get(column).map_or("", String::as_str);
    let entries = entries(&table, column);
    let (mut times, meaning) = match entries.first().and_then(|first| Cell::read(&first.text)) {
        Some(Cell::Moment(_)) => (moments(&entries, hints)?, "timestamps"),
        _ => numbers(&entries, name, hints)?,
    };

    let by_time = |a: &usize, b: &usize| times[*a].total_cmp(&times[*b]);
    let (first, last) = ((0..times.len()).min_by(by_time), (0..times.len()).max_by(by_time));
    let (first, last) = first.zip(last).ok_or_else(|| bad("it holds no times"))?;
    let (origin, span) = (times[first], times[last] - times[first]);
    if span > LONGEST_SPAN {
        return Err(entries[last].error(&format!(
            "is over 400 days after line {}, read as {meaning}: mend it, or pass --unit",
            entries[first].line
        )));
    }
    if span < 0.5 {
        return Err(bad("its times are all the same, so there is nothing to replay"));
    }
    let sorted = if times.is_sorted() { "" } else { ", sorted" };
    times.sort_by(f64::total_cmp);
    let place = if name.is_empty() { format!("column {}", column + 1) } else { quoted(name) };
    Ok(Trace {
        arrivals: times.into_iter().map(|time| (time - origin + 0.501).floor() as Millis).collect(),
        reading: format!("{meaning} from {place}{sorted}"),
    })
}

fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (c, before) in name.chars().zip([' '].into_iter().chain(name.chars())) {
        spaced.extend((c.is_uppercase() && before.is_lowercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
    }
    spaced
        .split(|c: char| !c.is_alphabetic())
        .filter(|it| !it.is_empty())
        .map(str::to_owned)
        .collect()
}

fn first_cell(table: &Table, column: usize) -> Option<Cell> {
    table.rows.iter().take(10).find_map(|(_, row)| Cell::read(row.get(column)?))
}

/// Whether a column has dates, and the next their times.
fn is_split(table: &Table, column: usize) -> bool {
    matches!(
        [column, column + 1].map(|it| first_cell(table, it)),
        [
            Some(Cell::Moment(Moment { time: None, .. })),
            Some(Cell::Moment(Moment { dates: None, .. }))
        ]
    )
}

fn choose_column(table: &Table, asked: Option<&str>) -> Result<usize, Error> {
    let width = table.rows.iter().take(10).map(|(_, row)| row.len()).max().unwrap_or(0);
    let name = |column: &usize| table.header.get(*column).map_or("", String::as_str);
    let list = |columns: &[usize]| {
        let label =
            |it: &usize| if name(it).is_empty() { (it + 1).to_string() } else { quoted(name(it)) };
        Vec::from_iter(columns.iter().take(12).map(label)).join(", ")
    };
    let all = Vec::from_iter(0..width);
    if let Some(asked) = asked {
        let named = all.iter().find(|column| name(column).eq_ignore_ascii_case(asked));
        let found =
            named.or_else(|| all.get(asked.parse::<usize>().ok()?.checked_sub(1)?)).copied();
        let found = found.ok_or_else(|| {
            bad(format_args!("it has no column {}: choose from {}", quoted(asked), list(&all)))
        })?;
        return Ok(found.checked_sub(1).filter(|before| is_split(table, *before)).unwrap_or(found));
    }
    let keep = |columns: Vec<usize>, test: &dyn Fn(&usize) -> bool| {
        let kept = Vec::from_iter(columns.iter().copied().filter(test));
        if kept.is_empty() { columns } else { kept }
    };
    let is_timestamp = |column: &usize| {
        is_split(table, *column)
            || matches!(
                first_cell(table, *column),
                Some(Cell::Moment(Moment { dates: Some(_), time: Some(_), .. }))
            )
    };
    // Every word counts, so that `response_time` is not taken for an arrival.
    let is_named_so = |column: &usize| {
        let words = words(name(column));
        let fits = |it: &String| {
            TIME_WORDS.contains(&&**it)
                || Unit::from_str(it, true).is_ok()
                || it == "unix"
                || it == "utc"
        };
        !words.is_empty() && words.iter().all(fits)
    };
    let readable = keep(all, &|column| first_cell(table, *column).is_some());
    let timestamps = Vec::from_iter(readable.iter().copied().filter(is_timestamp));
    let likely = if timestamps.is_empty() {
        keep(readable, &is_named_so)
    } else {
        keep(timestamps, &is_named_so)
    };
    match likely[..] {
        [only] => Ok(only),
        _ => Err(bad(format_args!(
            "its times could be in any of the columns {}: say which with --column",
            list(&likely)
        ))),
    }
}

fn entries(table: &Table, column: usize) -> Vec<Entry<'_>> {
    let is_split = is_split(table, column);
    // Files that were joined repeat their header.
    let rows =
        table.rows.iter().filter(|(_, row)| row.iter().ne(table.header.iter().map(String::as_str)));
    let entries = rows.map(|(line, row)| {
        let cell = |column| row.get(column).unwrap_or_default();
        let text = if is_split {
            format!("{} {}", cell(column), cell(column + 1)).into()
        } else {
            cell(column).into()
        };
        Entry { line: *line, text }
    });
    entries.collect()
}

/// The one way of two in which all rows can be read, or the one asked for. `readings` has both for each row.
fn settle(
    entries: &[Entry<'_>],
    readings: &[[Option<f64>; 2]],
    asked: Option<usize>,
    doubt: &str,
) -> Result<Vec<f64>, Error> {
    let way = |way: usize| -> Result<Vec<f64>, usize> {
        readings.iter().enumerate().map(|(row, it)| it[way].ok_or(row)).collect()
    };
    let unlike = |row: usize| entries[row].error("is not written as the rows before it are");
    match (asked, way(0), way(1)) {
        (Some(asked), ..) => {
            way(asked).map_err(|row| entries[row].error("cannot be read as the flags say"))
        }
        (None, Ok(one), Ok(other)) => {
            let differs =
                |row: &usize| ((one[*row] - one[0]) - (other[*row] - other[0])).abs() > 1e-3;
            (0..one.len())
                .find(differs)
                .map_or(Ok(one.clone()), |row| Err(entries[row].error(doubt)))
        }
        (None, Ok(only), _) | (None, _, Ok(only)) => Ok(only),
        (None, Err(one), Err(other)) => Err(unlike(one.max(other))),
    }
}

fn numbers(
    entries: &[Entry<'_>],
    name: &str,
    hints: &Hints,
) -> Result<(Vec<f64>, &'static str), Error> {
    let read = |entry: &Entry<'_>| match Cell::read(&entry.text) {
        Some(Cell::Number(Number(values))) => Ok(values),
        _ => Err(entry.error("is not a time: mend or remove the row")),
    };
    let readings: Vec<_> = entries.iter().map(read).collect::<Result<_, _>>()?;
    // A program writes 1.250 for one and a quarter, so only a comma leaves doubt.
    let has_comma = entries.iter().any(|entry| entry.text.contains(','));
    let asked = hints
        .decimal
        .map(|mark| mark as usize)
        .or((!has_comma && readings.iter().all(|it| it[0].is_some())).then_some(0));
    let values = settle(
        entries,
        &readings,
        asked,
        "could have a decimal comma or a thousands mark: pass --decimal comma or --decimal point",
    )?;

    let (least, most) =
        values.iter().fold((f64::MAX, f64::MIN), |(a, b), it| (a.min(*it), b.max(*it)));
    let named = words(name).iter().rev().find_map(|word| Unit::from_str(word, true).ok());
    // From 2001 to 2096.
    let is_unix = |unit: &Unit| (1e12..4e12).contains(&(least * unit.measure().1));
    let unix = [Unit::S, Unit::Ms, Unit::Us, Unit::Ns].into_iter().find(is_unix);
    let unit = match hints.unit.or(named).or(unix) {
        Some(unit) => unit,
        None if least > 36_500.0
            && most < 73_000.0
            && most - least < 400.0
            && least.fract() != 0.0 =>
        {
            return Err(entries[0]
                .error("could be seconds or a spreadsheet's date: pass --unit s or --unit days"));
        }
        None => Unit::S,
    };
    let (meaning, millis) = unit.measure();
    Ok((values.into_iter().map(|value| (value - least) * millis).collect(), meaning))
}

fn moments(entries: &[Entry<'_>], hints: &Hints) -> Result<Vec<f64>, Error> {
    let (mut readings, mut form, mut latest) = (Vec::new(), None, 0.0);
    for entry in entries {
        let Some(Cell::Moment(Moment { dates, time, offset })) = Cell::read(&entry.text) else {
            return Err(entry.error("is not a time: mend or remove the row"));
        };
        // A spreadsheet drops the time at midnight, but a trace of days alone says nothing.
        if time.is_none() && form.is_none() && !entries.iter().any(|it| it.text.contains(':')) {
            return Err(entry.error("has no time of day"));
        }
        let own = (dates.is_some(), offset.is_some());
        match *form.get_or_insert(own) {
            first if first == own => {}
            (first, _) if first != own.0 => {
                return Err(entry.error("and the first row do not both have a date"));
            }
            _ => {
                return Err(entry.error(
                    "and the first row do not both have a time zone: give all rows one, or none",
                ));
            }
        }
        let clock = time.unwrap_or_default().duration_since(jiff::civil::Time::midnight());
        let clock = clock.as_secs_f64() * 1e3 - f64::from(offset.unwrap_or(0)) * 1e3;
        if dates.is_none() && std::mem::replace(&mut latest, clock) - clock > 12.0 * 3.6e6 {
            return Err(entry.error("has no date, and may be on the next day: add dates"));
        }
        let day = |date: Date| date.duration_since(Date::constant(2020, 1, 1)).as_secs_f64() * 1e3;
        readings
            .push(dates.map_or([Some(clock); 2], |dates| dates.map(|it| Some(day(it?) + clock))));
    }
    let doubt =
        "could have the day or the month first: pass --date-first day or --date-first month";
    settle(entries, &readings, hints.date_first.map(|first| first as usize), doubt)
}
