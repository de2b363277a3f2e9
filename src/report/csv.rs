//! The attempts and the power series, as one table.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use crate::engine::AttemptState;
use crate::history::History;
use crate::power::Footprint;
use crate::text::{printable, steers};
use crate::units::{Cores, Mib, Span, Watts};
use crate::workload::Basis;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    utoipa::ToSchema,
    strum::Display,
    strum::VariantArray,
    strum::EnumMessage,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub(crate) enum Table {
    Attempts,
    Power,
    Measured,
}

/// The fields of [`CsvRow`]. The library would write no header for a run without rows.
const HEADER: &str = "record start_s end_s watts energy_j task instance attempt host state cpu ram_mib gpus watts_basis \
    message idle_watts other_frameworks_watts budget_watts project metered_s declared_watts capped_hosts \
    other_runs_watts cost carbon_g params exit_code cpu_s peak_ram_mib";

#[derive(Serialize, Default)]
struct CsvRow<'a> {
    record: &'static str,
    start_s: Span,
    end_s: Option<Span>,
    /// For power, with idle draw.
    watts: Watts,
    energy_j: f64,
    task: Cow<'a, str>,
    instance: Option<u32>,
    attempt: Option<u32>,
    host: Cow<'a, str>,
    state: Option<AttemptState>,
    cpu: Option<Cores>,
    ram_mib: Option<Mib>,
    gpus: Option<u32>,
    watts_basis: Option<Basis>,
    message: Cow<'a, str>,
    idle_watts: Option<Watts>,
    other_frameworks_watts: Option<Watts>,
    budget_watts: Option<Watts>,
    project: Cow<'a, str>,
    metered_s: Option<Span>,
    declared_watts: Option<Watts>,
    capped_hosts: Option<u32>,
    /// With the part of the idle draw that is not this run's.
    other_runs_watts: Option<Watts>,
    cost: Option<f64>,
    carbon_g: Option<f64>,
    /// As a JSON object.
    params: String,
    exit_code: Option<i32>,
    cpu_s: Option<Span>,
    peak_ram_mib: Option<Mib>,
}

/// A spreadsheet would take some texts for formulas, unless an apostrophe comes first. A terminal would obey escapes.
pub(crate) fn as_plain_text(text: &str) -> Cow<'_, str> {
    let is_formula = text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let text: Cow<'_, str> =
        match text.contains(|character: char| steers(character) && !character.is_ascii_whitespace()) {
            true => printable(text).into(),
            false => text.into(),
        };
    if is_formula { format!("'{text}").into() } else { text }
}

fn joules(watts: Watts, span: Span) -> f64 {
    (watts.as_f64() * span.thousandths() as f64).round() / 1000.0
}

pub(super) fn write_csv(out: &mut dyn Write, history: &History<'_>, only: Option<Table>) -> io::Result<()> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    let mut written = writer.write_record(HEADER.split(' '));
    let mut write = |row: CsvRow<'_>| {
        if written.is_ok() {
            written = writer.serialize(row);
        }
    };
    let wants = |table| only.is_none_or(|only| only == table);
    if wants(Table::Attempts) {
        let read = history.each_attempt(|attempt| {
            let (start_s, end) = history.span_of(attempt);
            let params = history.params_of(attempt);
            let Footprint { cost, carbon_g } = history.footprint_of(attempt);
            write(CsvRow {
                record: "attempt",
                start_s,
                end_s: attempt.ended.map(|_| end),
                watts: attempt.need.watts,
                energy_j: attempt.joules(history.until),
                metered_s: Some(attempt.metered.covered),
                project: history.declaration_of(attempt).map(|task| as_plain_text(&task.project)).unwrap_or_default(),
                task: as_plain_text(history.task_of(attempt)),
                instance: Some(attempt.instance),
                attempt: Some(attempt.number),
                host: as_plain_text(&attempt.host_name),
                state: Some(attempt.state),
                cpu: Some(attempt.need.cpu),
                ram_mib: Some(attempt.need.ram),
                gpus: Some(attempt.need.gpus),
                watts_basis: Some(attempt.basis),
                message: as_plain_text(&attempt.message),
                params: if params.0.is_empty() {
                    String::new()
                } else {
                    as_plain_text(&serde_json::to_string(&params).unwrap_or_default()).into()
                },
                exit_code: attempt.stats.exit_code,
                cpu_s: attempt.stats.cpu_s,
                peak_ram_mib: attempt.stats.peak_ram_mib,
                cost,
                carbon_g,
                ..CsvRow::default()
            });
        });
        read.map_err(io::Error::other)?;
    }
    if wants(Table::Power) {
        let mut previous = None;
        let read = history.totals_with(|next| {
            let Some(draw) = previous.replace(next) else { return };
            let (from, to) = (history.wall_time(draw.from), history.wall_time(next.from));
            let Footprint { cost, carbon_g } =
                history.signals.footprint((draw.tasks + draw.own_idle).as_f64(), from, to);
            write(CsvRow {
                record: "power",
                start_s: draw.from,
                end_s: Some(next.from),
                watts: draw.tasks + draw.own_idle,
                energy_j: joules(draw.tasks + draw.own_idle, next.from - draw.from),
                idle_watts: Some(draw.own_idle),
                other_runs_watts: Some(draw.other_runs + draw.idle - draw.own_idle),
                other_frameworks_watts: Some(draw.others),
                budget_watts: draw.budget,
                cost,
                carbon_g,
                ..CsvRow::default()
            });
        });
        read.map_err(io::Error::other)?;
    }
    for (sample, (start_s, end)) in history.sample_spans().filter(|_| wants(Table::Measured)) {
        write(CsvRow {
            record: "measured",
            start_s,
            end_s: Some(end),
            watts: sample.measured,
            energy_j: joules(sample.measured, end - start_s),
            declared_watts: Some(sample.declared),
            capped_hosts: Some(sample.capped_hosts),
            ..CsvRow::default()
        });
    }
    written.map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    })?;
    writer.flush()
}
