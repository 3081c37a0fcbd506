//! Who wastes most, as tables and as CSV.

use unstrand_controller::indices::{Waste, WasteRow};

use super::numbers::{about, money, percent};
use super::{DETAIL, or_dash, table, wrapped};

const ROWS_SHOWN: usize = 5;

pub const LOWER_BOUND: &str =
    "These are lower bounds: without `sm_active`, a GPU that waits inside a kernel counts as working.";

/// The rows in which any waste was measured.
pub fn measured(rows: &[WasteRow]) -> &[WasteRow] {
    &rows[..rows.partition_point(|row| row.wasted_gpu_hours.is_some())]
}

fn titles(first: &'static str, second: &'static str) -> [&'static str; 8] {
    [first, second, "GPU-hours held", "wasted", "share", "its kWh", "as GPU-hours", "as energy"]
}

/// The second cell is a tenant's number of jobs, or a job's tenant.
pub fn cells(row: &WasteRow, is_tenant: bool, currency: Option<&str>) -> [String; 8] {
    [
        row.name.clone(),
        if is_tenant { row.jobs.to_string() } else { or_dash(row.tenant.clone()) },
        about(row.gpu_hours),
        or_dash(row.wasted_gpu_hours.map(about)),
        or_dash(row.wasted_gpu_hours.map(|hours| percent(hours / row.gpu_hours))),
        or_dash(row.wasted_kwh.map(about)),
        or_dash(row.cost_as_gpu_hours.map(|cost| money(cost, currency))),
        or_dash(row.cost_as_energy.map(|cost| money(cost, currency))),
    ]
}

/// The titles and first rows of the tenants' table and the jobs' table. A table with no measured waste is
/// left out.
pub fn tables(
    waste: &Waste,
    currency: Option<&str>,
    max_rows: usize,
) -> Vec<([&'static str; 8], Vec<[String; 8]>)> {
    let lists =
        [(titles("tenant", "jobs"), &waste.tenants, true), (titles("job", "tenant"), &waste.jobs, false)];
    let tables = lists.map(|(titles, rows, is_tenant)| {
        (
            titles,
            Vec::from_iter(measured(rows).iter().take(max_rows).map(|row| cells(row, is_tenant, currency))),
        )
    });
    tables.into_iter().filter(|(_, rows)| !rows.is_empty()).collect()
}

pub fn waste(waste: &Waste, currency: Option<&str>) -> String {
    let tables = tables(waste, currency, ROWS_SHOWN).into_iter().map(|(titles, rows)| table(titles, rows));
    let Some(tables) = tables.reduce(|first, second| format!("{first}\n{second}")) else {
        return String::new();
    };
    let bound = if waste.jobs.iter().any(|row| row.lower_bound) { LOWER_BOUND } else { "" };
    let note = format!("{bound} `assess --waste FILE` writes them all as CSV.");
    format!("\nWho wastes most, in this period\n{tables}{}", wrapped("  ", DETAIL, note.trim()))
}

/// Lists the tenants and then the jobs, each by rank. A value that was not measured is an empty cell.
pub fn csv(waste: &Waste, currency: Option<&str>) -> csv::Result<Vec<u8>> {
    let text = super::spreadsheet_text;
    let number = |value: Option<f64>| value.map_or(String::new(), |value| format!("{value:.2}"));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record([
        "kind",
        "rank",
        "name",
        "tenant",
        "jobs",
        "gpu_hours",
        "wasted_gpu_hours",
        "lower_bound",
        "wasted_kwh",
        "cost_as_gpu_hours",
        "cost_as_energy",
        "currency",
    ])?;
    for (kind, rows) in [("tenant", &waste.tenants), ("job", &waste.jobs)] {
        for (rank, row) in (1..).zip(rows) {
            writer.write_record([
                kind.into(),
                format!("{rank}"),
                text(&row.name),
                text(row.tenant.as_deref().unwrap_or_default()),
                row.jobs.to_string(),
                number(Some(row.gpu_hours)),
                number(row.wasted_gpu_hours),
                row.lower_bound.to_string(),
                number(row.wasted_kwh),
                number(row.cost_as_gpu_hours),
                number(row.cost_as_energy),
                text(currency.unwrap_or_default()),
            ])?;
        }
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}
