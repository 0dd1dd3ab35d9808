//! A replay as an SVG picture.

use plotters::prelude::*;
use simmer_model::Millis;
use simmer_pool_manager::auto::replay::Moment;

const COLUMNS: usize = 900;

/// The highest demand and the last size in each column of the picture.
pub struct Plot {
    span: Millis,
    columns: Vec<Option<(u32, u32)>>,
}

impl Plot {
    pub fn new(span: Millis) -> Self {
        Self { span: span.max(1), columns: vec![None; COLUMNS + 1] }
    }

    pub fn add(&mut self, Moment { at, size, demand }: Moment) {
        if let Some(column) = self.columns.get_mut((at * COLUMNS as Millis / self.span) as usize) {
            *column = Some((column.map_or(0, |(most, _)| most).max(demand), size));
        }
    }

    /// A quiet pool has no moments, and keeps its last size.
    pub fn draw(&self, fixed: u32) -> anyhow::Result<String> {
        let (unit, millis) = match self.span {
            ..600_000 => ("seconds", 1e3),
            600_000..21_600_000 => ("minutes", 6e4),
            _ => ("hours", 3.6e6),
        };
        let end = self.span as f64 / millis;
        let mut last = 0;
        let points = Vec::from_iter(self.columns.iter().zip(0..).map(|(column, index)| {
            let (demand, size) = column.unwrap_or((0, last));
            last = size;
            (end * f64::from(index) / COLUMNS as f64, demand, size)
        }));
        let top = points.iter().map(|(_, demand, size)| *demand.max(size)).fold(fixed, u32::max);

        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, (1000, 420)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(56)
            .build_cartesian_2d(0.0..end, 0..top + top / 4 + 1)?;
        chart
            .configure_mesh()
            .disable_mesh()
            .x_desc(unit)
            .y_desc("pods")
            .label_style(("sans-serif", 16))
            .draw()?;
        let fixed_label = format!("best fixed size ({fixed})");
        let lines: [(&str, _, Vec<_>); 3] = [
            (
                "claims in one pod start",
                RGBColor(160, 160, 160),
                points.iter().map(|it| (it.0, it.1)).collect(),
            ),
            (
                "automatic size",
                RGBColor(0, 114, 178),
                points.iter().map(|it| (it.0, it.2)).collect(),
            ),
            (&fixed_label, RGBColor(213, 94, 0), vec![(0.0, fixed), (end, fixed)]),
        ];
        for (label, colour, line) in lines {
            let series = chart.draw_series(LineSeries::new(line, colour))?;
            series
                .label(label)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .label_font(("sans-serif", 16))
            .draw()?;
        area.present()?;
        drop((chart, area));
        Ok(svg)
    }
}
