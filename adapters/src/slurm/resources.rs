//! Slurm's lists of trackable resources (TRES).

/// The GPU and node counts in a list such as `cpu=64,gres/gpu=8,gres/gpu:h100=8,mem=1T,node=2`.
#[derive(Clone, Copy)]
pub struct Resources {
    pub gpus: u32,
    pub nodes: Option<u32>,
}

impl Resources {
    pub fn parse(list: &str) -> Result<Self, String> {
        let (mut all_gpus, mut typed_gpus, mut nodes) = (None, 0_u32, None);
        let is_wanted = |item: &&str| item.trim_start().starts_with(['g', 'G', 'n', 'N']);
        for (name, amount) in list.split(',').filter(is_wanted).filter_map(|item| item.split_once('=')) {
            let count = || {
                count(amount)
                    .ok_or_else(|| format!("`{name}={amount}` is no count; export again with --noconvert"))
            };
            match name.trim().to_ascii_lowercase().as_str() {
                "gres/gpu" => all_gpus = Some(count()?),
                "node" => nodes = Some(count()?),
                name if name.starts_with("gres/gpu:") => typed_gpus = typed_gpus.saturating_add(count()?),
                _ => {}
            }
        }
        Ok(Self { gpus: all_gpus.unwrap_or(typed_gpus), nodes })
    }
}

/// Slurm may shorten 2048 to `2K`.
pub fn count(amount: &str) -> Option<u32> {
    match amount.trim().strip_suffix('K') {
        Some(kibi) => kibi.parse::<u32>().ok()?.checked_mul(1024),
        None => amount.trim().parse().ok(),
    }
}
