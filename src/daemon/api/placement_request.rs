//! Reads and checks a request for a placement. The keys are public: add, but never rename.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_controller::placement::{Candidate, Request, share_of};
use unstrand_model::entity::{EntityKind, NodeId};
use unstrand_model::problem::{KeyPath, printable, suggest};
use unstrand_model::site::{Site, id_ranges};
use unstrand_model::yaml::{Raw, Scalar};

const MAX_GPUS: u32 = 10_000_000;
const DEFAULT_LIMIT: usize = 20;
const MAX_PARTITION_LENGTH: usize = 200;
/// The maximum length of an error message, in characters. It is limited because it may quote the request.
const MAX_REFUSAL_LENGTH: usize = 500;

pub(super) struct Question {
    pub request: Request,
    /// How many ranked nodes to list, and how many refused ones.
    pub limit: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Needs")]
pub(super) struct Body {
    gpus: u32,
    gpu_share: Option<f64>,
    node_count: Option<u32>,
    cpu: Option<f64>,
    memory: Option<f64>,
    #[schemars(with = "Option<String>")]
    partition: Option<Scalar>,
    training: Option<bool>,
    #[schemars(with = "Option<Vec<Named>>")]
    candidates: Option<Vec<Raw>>,
    limit: Option<usize>,
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it describes what `candidates` takes")]
enum Named {
    Range(String),
    WithRoom(Entry),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Candidate")]
struct Entry {
    #[schemars(with = "String")]
    node: Option<Scalar>,
    free_cpu: Option<f64>,
    free_memory: Option<f64>,
    free_gpus: Option<Vec<f64>>,
}

impl Question {
    pub fn parse(bytes: &[u8], site: &Site) -> Result<Self, String> {
        let raw = serde_json::from_slice(bytes).map_err(|cause| format!("the request is not JSON: {cause}"));
        let question = raw.and_then(|raw| read::<Body>(&raw)?.check(site));
        question.map_err(|why| printable(&why).chars().take(MAX_REFUSAL_LENGTH).collect())
    }
}

/// Parses with the site file's error messages, which suggest the nearest key for a misspelt one.
fn read<T: serde::de::DeserializeOwned>(raw: &Raw) -> Result<T, String> {
    raw.parse(&KeyPath::default()).map_err(|problem| problem.message)
}

impl Body {
    fn check(self, site: &Site) -> Result<Question, String> {
        let gpu_share = self.gpu_share.unwrap_or(1.0);
        if self.gpus > MAX_GPUS {
            return Err(format!("gpus: must be at most {MAX_GPUS}"));
        } else if !(0.001..=1.0).contains(&gpu_share) {
            return Err("gpu_share: must be from 0.001 to 1".into());
        } else if self.node_count.is_some_and(|count| count == 0 || (self.gpus > 0 && count > self.gpus)) {
            return Err("node_count: must be at least 1, and no more than `gpus`".into());
        }
        let request = Request {
            gpus: self.gpus,
            gpu_share: share_of(gpu_share),
            node_count: self.node_count,
            millicores: scaled_integer("cpu", self.cpu, 1000.0)?.unwrap_or(0),
            memory: scaled_integer("memory", self.memory, 1.0)?.unwrap_or(0),
            partition: self.partition.map(|Scalar(names)| partition(names, site)).transpose()?,
            training: self.training.unwrap_or(true),
            candidates: self.candidates.map(|entries| candidates(&entries, site)).transpose()?,
        };
        Ok(Question { request, limit: self.limit.unwrap_or(DEFAULT_LIMIT) })
    }
}

fn scaled_integer(key: &str, amount: Option<f64>, scale: f64) -> Result<Option<u64>, String> {
    match amount {
        Some(amount) if amount < 0.0 => Err(format!("{key}: cannot be negative")),
        _ => Ok(amount.map(|amount| (amount * scale).round() as u64)),
    }
}

/// A job may also name partitions of other halls, so one known name is enough.
fn partition(names: String, site: &Site) -> Result<String, String> {
    let known: BTreeSet<_> = site.racks.iter().filter_map(|rack| rack.partition.as_deref()).collect();
    if names.len() > MAX_PARTITION_LENGTH {
        Err(format!("partition: is at most {MAX_PARTITION_LENGTH} bytes"))
    } else if known.is_empty() || names.split(',').any(|name| known.contains(name.trim())) {
        Ok(names)
    } else {
        Err(format!("partition: no rack is in `{names}`; {}", suggest(&names, known)))
    }
}

fn candidates(entries: &[Raw], site: &Site) -> Result<Vec<Candidate>, String> {
    let (mut all, mut is_listed) = (Vec::new(), vec![false; site.nodes.len()]);
    for (index, raw) in entries.iter().enumerate() {
        let in_place = |why| format!("candidate {}: {why}", index + 1);
        let entry = match raw.as_text() {
            Some(name) => Entry { node: Some(Scalar(name.into())), ..Entry::default() },
            None => read(raw).map_err(in_place)?,
        };
        for candidate in entry.candidates(site).map_err(in_place)? {
            // This check also stops ranges from expanding to more nodes than the site has.
            if std::mem::replace(&mut is_listed[candidate.node.index()], true) {
                return Err(in_place(format!("{} is listed twice", site[candidate.node].id)));
            }
            all.push(candidate);
        }
    }
    Ok(all)
}

impl Entry {
    fn candidates(self, site: &Site) -> Result<Vec<Candidate>, String> {
        let Scalar(pattern) = self.node.ok_or("`node` is required here; add it")?;
        let (free_millicores, free_memory) = (
            scaled_integer("free_cpu", self.free_cpu, 1000.0)?,
            scaled_integer("free_memory", self.free_memory, 1.0)?,
        );
        if !self.free_gpus.iter().flatten().all(|share| (0.0..=1.0).contains(share)) {
            return Err("free_gpus: each is the free part of one GPU, from 0 to 1".into());
        }
        let free_gpus: Option<Vec<_>> =
            self.free_gpus.map(|shares| shares.into_iter().map(share_of).collect());
        let candidate = |name: &String| {
            let node = NodeId::new(site.find(name, &[EntityKind::Node])?.index());
            let gpus = site[node].gpus.len();
            if free_gpus.as_ref().is_some_and(|shares| shares.len() != gpus) {
                return Err(format!("free_gpus: give one number for each of the {gpus} GPUs of {name}"));
            }
            Ok(Candidate { node, free_millicores, free_memory, free_gpus: free_gpus.clone() })
        };
        id_ranges::expand_list(&pattern)?.iter().map(candidate).collect()
    }
}
