//! The flags of `unstrand plan`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, value_parser};
use unstrand_controller::assessment::NewRackSpec;
use unstrand_model::units::Watts;
use unstrand_model::yaml::Scalar;

use super::Selection;

const MAX_ADDED_RACKS: u64 = 2000;
const MAX_VALUE: f64 = 1e12;

#[derive(Args)]
#[command(
    group(ArgGroup::new("question").required(true).multiple(true).args(["gpus", "need", "site"])),
    group(ArgGroup::new("size").args(["gpus", "need"])),
    group(ArgGroup::new("kind").args(["like", "rack_power"]).requires("site")),
    group(ArgGroup::new("factors").multiple(true).requires("size").args([
        "ftr", "udc", "tenants", "etr", "better_ftr", "better_udc", "better_alpha", "better_etr", "price", "cost"
    ])),
    group(ArgGroup::new("history").multiple(true).requires("site").args(["add", "from", "to", "exclude"])),
    after_help = "A share is written as 0.3 or 30%. An omitted factor loses nothing."
)]
pub struct Plan {
    /// The GPUs installed
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_VALUE as u64))]
    pub gpus: Option<u64>,
    /// The effective GPUs needed
    #[arg(long, value_name = "N", value_parser = amount)]
    pub need: Option<f64>,
    /// The share of GPUs lost to fragmentation
    #[arg(long, value_name = "X", value_parser = share)]
    pub ftr: Option<f64>,
    /// The share of allocated GPU time spent computing
    #[arg(long, value_name = "X", value_parser = share, conflicts_with_all = ["tenants", "alpha"])]
    pub udc: Option<f64>,
    /// With --alpha, instead of --udc: the tenants that share the cluster
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), requires = "alpha")]
    pub tenants: Option<u32>,
    /// The share of the duty cycle that each doubling of tenants takes
    #[arg(long, value_name = "X", value_parser = share, requires = "tenants")]
    pub alpha: Option<f64>,
    /// Achieved over peak FLOPS while computing
    #[arg(long, value_name = "X", value_parser = share)]
    pub etr: Option<f64>,
    /// FTR with a better scheduler
    #[arg(long, value_name = "X", value_parser = share)]
    pub better_ftr: Option<f64>,
    /// UDC with a better scheduler
    #[arg(long, value_name = "X", value_parser = share, conflicts_with = "better_alpha")]
    pub better_udc: Option<f64>,
    /// Alpha with a better scheduler
    #[arg(long, value_name = "X", value_parser = share, requires = "tenants")]
    pub better_alpha: Option<f64>,
    /// ETR with a better scheduler
    #[arg(long, value_name = "X", value_parser = share)]
    pub better_etr: Option<f64>,
    /// What a rented GPU costs an hour
    #[arg(long, value_name = "X", value_parser = amount)]
    pub price: Option<f64>,
    /// The yield that you would get from a rented GPU
    #[arg(long, value_name = "X", value_parser = some_share, requires = "price")]
    pub rented_yield: Option<f64>,
    /// What one of your own GPUs costs an hour, all in
    #[arg(long, value_name = "X", value_parser = amount)]
    pub cost: Option<f64>,
    /// A site file, to count the further racks that fit it
    #[arg(long, value_name = "SITE", requires = "kind")]
    pub site: Option<PathBuf>,
    /// The new racks are like this one
    #[arg(long, value_name = "RACK")]
    pub like: Option<String>,
    /// The most that a new rack draws, such as 120kW
    #[arg(long, value_name = "POWER", value_parser = power)]
    pub rack_power: Option<Watts>,
    /// The share of its heat that a rack with an air_loop gives to its cooling_loop
    #[arg(long, value_name = "X", value_parser = share, default_value_t = NewRackSpec::DEFAULT_TO_LIQUID)]
    pub to_liquid: f64,
    /// Replay the site's exports with up to this many more racks
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_ADDED_RACKS))]
    pub add: Option<u64>,
    #[command(flatten)]
    pub selection: Selection,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("give a share from 0 to 1, such as 0.3 or 30%")
}

fn some_share(text: &str) -> Result<f64, &'static str> {
    Some(share(text)?).filter(|&share| share >= 1e-6).ok_or("give a share above 0")
}

fn amount(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok().filter(|&number| number > 0.0 && number <= MAX_VALUE);
    number.ok_or("give a plain number above 0 and up to 1e12, such as 2.5")
}

fn power(text: &str) -> Result<Watts, String> {
    Some(Watts::try_from(Scalar(text.into()))?)
        .filter(|watts| watts.0 >= 1.0)
        .ok_or("give at least 1 W".into())
}
