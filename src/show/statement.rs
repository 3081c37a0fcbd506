//! A statement of what acting gained and cost, in words, as a table and as CSV.

use unstrand_controller::statement::{Amount, Effect, Line, Statement};
use unstrand_model::units::Dimension;

use super::numbers::{about, percent};
use super::{clock, spreadsheet_text, table, wrapped};

pub const NO_TENANT: &str = "no known tenant";
pub const METHOD: &str = "A gain is positive and a cost is negative, each against the value that a setting had before unstrand first \
    changed it. The range in brackets should hold the truth. Cooling is measured against what the meter has shown at the same load \
    and weather. Caps and leakage are estimated from the GPUs' readings. Placement is not counted.";

pub fn effect_name(effect: Effect) -> &'static str {
    match effect {
        Effect::PowerCap => "Power caps",
        Effect::SupplyTemp => "Supply temperatures",
        Effect::Flow => "Flows",
        Effect::Leakage => "The GPUs' leakage",
    }
}

pub fn titles(statement: &Statement) -> [String; 4] {
    let money = statement.currency.as_deref().unwrap_or("money");
    ["kWh saved", "GPU-hours gained", money, "basis"].map(Into::into)
}

pub fn cells(line: &Line) -> [String; 4] {
    let basis = if line.measured { "measured" } else { "an estimate" };
    [
        amount(line.saved_kwh),
        amount(line.gained_gpu_hours),
        line.money.map_or("no price".into(), amount),
        if line.within_noise { "cannot be told from noise" } else { basis }.into(),
    ]
}

pub fn amount(amount: Amount) -> String {
    let Amount { value, low, high } = amount;
    if amount.is_nothing() {
        "-".into()
    } else {
        format!("{} ({} to {})", about(value), about(low), about(high))
    }
}

/// What the figures cover, and why there are none if there are none.
pub fn notes(statement: &Statement) -> Vec<String> {
    let duration = |hours: f64| Dimension::Duration.show(hours * 3600.0);
    let share = statement.recorded_hours * 3600.0 / (statement.to - statement.from).as_seconds();
    let coverage = match statement.recorded_hours {
        0.0 => Some("Nothing is recorded for this period. The daemon records each quarter of an hour once it has ended.".into()),
        hours if share < 0.99 => Some(format!(
            "The daemon recorded {} of this period, which is {}. Nothing is claimed for the rest.",
            duration(hours),
            percent(share)
        )),
        _ => None,
    };
    let unmetered = (statement.unmetered_hours > 0.0).then(|| {
        format!(
            "For {}, cooling settings were changed but the meter could not show the effect, so nothing is claimed for that \
             time. The meter needs `site.cooling_power` and `site.it_power`, and no hold in force.",
            duration(statement.unmetered_hours)
        )
    });
    let has_nothing = statement.recorded_hours > 0.0 && statement.total.is_none() && unmetered.is_none();
    let nothing = has_nothing
        .then(|| "unstrand claims nothing for this period. It was in a dry run, or made no change that had any effect.".into());
    let lacks_price = statement.total.is_some_and(|total| total.money.is_none());
    let prices = lacks_price
        .then(|| "For money, give `prices.per_kwh` and `prices.per_gpu_hour` in the site file.".into());
    [coverage, nothing, unmetered, prices].into_iter().flatten().collect()
}

pub fn text(statement: &Statement) -> String {
    let lines = |first: &str, lines: Vec<(&str, &Line)>| {
        let row = |(name, line): (&str, &Line)| [&[name.to_owned()][..], &cells(line)].concat();
        let titles = [&[first.to_owned()][..], &titles(statement)].concat();
        if lines.is_empty() {
            String::new()
        } else {
            format!("\n{}", table(titles, lines.into_iter().map(row)))
        }
    };
    let actions = statement.actions.iter().map(|each| (effect_name(each.kind), &each.line));
    let tenants =
        statement.tenants.iter().map(|each| (each.tenant.as_deref().unwrap_or(NO_TENANT), &each.line));
    let notes = notes(statement).into_iter().chain(statement.total.map(|_| METHOD.into()));
    [
        format!(
            "What acting gained and cost from {} to {} UTC\n",
            clock(statement.from),
            clock(statement.to)
        ),
        lines("action", actions.chain(statement.total.iter().map(|total| ("Total", total))).collect()),
        lines("tenant", tenants.collect()),
        notes.map(|note| format!("\n{}", wrapped("", "", &note))).collect(),
    ]
    .concat()
}

/// A figure that lacks its price is an empty cell. The total is there even if it is nothing.
pub fn csv(statement: &Statement) -> csv::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = "from to recorded_hours unmetered_hours by name saved_kwh saved_kwh_low saved_kwh_high gained_gpu_hours \
        gained_gpu_hours_low gained_gpu_hours_high money money_low money_high currency measured within_noise";
    writer.write_record(header.split(' '))?;
    let (total, number) = (statement.total.unwrap_or_default(), |number: f64| format!("{number:.3}"));
    let actions = statement.actions.iter().map(|each| ("action", each.kind.into(), &each.line));
    let tenants = statement
        .tenants
        .iter()
        .map(|each| ("tenant", each.tenant.as_deref().unwrap_or_default(), &each.line));
    for (by, name, line) in actions.chain(tenants).chain([("total", "", &total)]) {
        let mut row = vec![statement.from.to_string(), statement.to.to_string()];
        row.extend([
            number(statement.recorded_hours),
            number(statement.unmetered_hours),
            by.into(),
            spreadsheet_text(name),
        ]);
        for amount in [Some(line.saved_kwh), Some(line.gained_gpu_hours), line.money] {
            row.extend(
                amount.map_or(Default::default(), |each| [each.value, each.low, each.high].map(number)),
            );
        }
        row.push(spreadsheet_text(statement.currency.as_deref().unwrap_or_default()));
        row.extend([line.measured, line.within_noise].map(|flag| flag.to_string()));
        writer.write_record(row)?;
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}
