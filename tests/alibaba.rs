//! Alibaba's 2023 GPU trace, by the method of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023).
//! The benchmark of placement shares this harness.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use unstrand_controller::placement::{Candidate, HallView, Placer, Request, Share, WHOLE};
use unstrand_model::entity::NodeId;
use unstrand_model::problem::KeyPath;
use unstrand_model::site::{Site, SiteFile};
use unstrand_model::yaml::Document;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/alibaba-gpu");
const MIB: u64 = 1024 * 1024;
/// The pod list is resized to request this multiple of the cluster's GPUs. The result is the mean allocation
/// while the total requested is within `LOAD_ROUNDING` of that load.
const LOAD: f64 = 1.3;
const LOAD_ROUNDING: f64 = 0.005;

#[derive(Clone, Copy)]
pub enum Method {
    /// The authors' baseline, as a check of the harness.
    BestFit,
    Unstrand,
}

#[derive(Clone, Copy)]
struct Pod {
    millicores: u64,
    memory: u64,
    gpus: usize,
    share: Share,
}

#[derive(Clone)]
struct Node {
    millicores: u64,
    memory: u64,
    shares: Vec<Share>,
}

/// The index of a node, and the indices of GPUs on it.
type Spot = (usize, Vec<usize>);

pub struct Trace {
    site: Arc<Site>,
    nodes: Vec<Node>,
    pods: Vec<Pod>,
}

impl Trace {
    pub fn open(list: &str) -> anyhow::Result<Self> {
        let node = |[millicores, mib, gpus]: [u64; 3]| Node {
            millicores,
            memory: mib * MIB,
            shares: vec![WHOLE; gpus as usize],
        };
        let pod = |[millicores, mib, gpus, share]: [u64; 4]| Pod {
            millicores,
            memory: mib * MIB,
            gpus: gpus as usize,
            share: share as Share,
        };
        let nodes: Vec<_> = numbers("openb_node_list_gpu_node.csv")?.into_iter().map(node).collect();
        let pods = numbers(&format!("openb_pod_list_{list}.csv"))?.into_iter().map(pod).collect();
        Ok(Self { site: Arc::new(site_of(&nodes)?), nodes, pods })
    }

    /// The percentage of all GPUs that is allocated. Pods arrive one by one, none leaves, and none is tried twice.
    pub fn allocated(&self, method: Method, seed: u64) -> anyhow::Result<f64> {
        let (hall, mut placer) = (HallView::blank(self.site.clone()), Placer::default());
        let mut nodes = self.nodes.clone();
        let mut candidates: Vec<_> =
            nodes.iter().enumerate().map(|(place, node)| node.candidate(place)).collect();
        let (capacity, mut asked, mut allocated) = (self.site.gpus.len() as f64, 0.0, 0.0);
        let mut at_full_load = Vec::new();
        for pod in self.arrivals(seed) {
            let spot = match method {
                Method::BestFit => best_fit(&nodes, pod),
                Method::Unstrand => ask(&mut placer, &hall, &mut candidates, pod),
            };
            if let Some((place, gpus)) = spot {
                nodes[place].take(pod, &gpus)?;
                candidates[place] = nodes[place].candidate(place);
                allocated += pod.size();
            } else {
                ensure!(!nodes.iter().any(|node| node.fits(pod)), "a pod that fits was turned away");
            }
            asked += pod.size();
            if (asked / capacity - LOAD).abs() <= LOAD_ROUNDING {
                at_full_load.push(100.0 * allocated / capacity);
            }
        }
        Ok(at_full_load.iter().sum::<f64>() / at_full_load.len() as f64)
    }

    /// Shuffles the pod list, then removes random pods or appends random copies to reach `LOAD`.
    fn arrivals(&self, seed: u64) -> Vec<Pod> {
        let (mut rng, mut pods) = (fastrand::Rng::with_seed(seed), self.pods.clone());
        rng.shuffle(&mut pods);
        let mut lacking = LOAD * self.site.gpus.len() as f64 - pods.iter().map(|pod| pod.size()).sum::<f64>();
        if lacking < 0.0 {
            while lacking < 0.0 {
                lacking += pods.remove(rng.usize(..pods.len())).size();
            }
            return pods;
        }
        let copies = std::iter::repeat_with(|| self.pods[rng.usize(..self.pods.len())]);
        pods.extend(copies.take_while(|pod| {
            lacking -= pod.size();
            lacking >= 0.0
        }));
        pods
    }
}

impl Pod {
    fn size(self) -> f64 {
        self.gpus as f64 * f64::from(self.share) / f64::from(WHOLE)
    }
}

impl Node {
    fn candidate(&self, place: usize) -> Candidate {
        Candidate {
            node: NodeId::new(place),
            free_millicores: Some(self.millicores),
            free_memory: Some(self.memory),
            free_gpus: Some(self.shares.clone()),
        }
    }

    fn fits(&self, pod: Pod) -> bool {
        self.millicores >= pod.millicores
            && self.memory >= pod.memory
            && self.shares.iter().filter(|&&share| share >= pod.share).count() >= pod.gpus
    }

    /// The harness tracks free resources itself, so that no method can over-allocate a node.
    fn take(&mut self, pod: Pod, gpus: &[usize]) -> anyhow::Result<()> {
        ensure!(self.fits(pod) && gpus.len() == pod.gpus, "a pod was put where it does not fit");
        (self.millicores, self.memory) = (self.millicores - pod.millicores, self.memory - pod.memory);
        for &gpu in gpus {
            self.shares[gpu] = self.shares[gpu].checked_sub(pod.share).context("a GPU was overfilled")?;
        }
        Ok(())
    }
}

fn ask(placer: &mut Placer, hall: &HallView, candidates: &mut Vec<Candidate>, pod: Pod) -> Option<Spot> {
    let request = Request {
        gpu_share: pod.share,
        node_count: Some(1),
        millicores: pod.millicores,
        memory: pod.memory,
        candidates: Some(std::mem::take(candidates)),
        ..Request::new(pod.gpus as u32)
    };
    let placement = placer.place(hall, &request);
    *candidates = request.candidates.unwrap_or_default();
    let offer = placement.chosen?.offers.pop()?;
    let own = &hall.site[offer.node].gpus;
    Some((offer.node.index(), (0..own.len()).filter(|&place| offer.gpus.contains(&own[place])).collect()))
}

/// Picks the node with the least CPU and GPU left, scored in whole points relative to the largest node. On
/// that node, it picks the fullest GPUs that fit.
fn best_fit(nodes: &[Node], pod: Pod) -> Option<Spot> {
    let points = |node: &Node| {
        let gpus = node.shares.iter().map(|&share| f64::from(share)).sum::<f64>() / f64::from(WHOLE);
        let left = (node.millicores - pod.millicores) as f64 / 128_000.0 + (gpus - pod.size()) / 8.0;
        (100.0 - 50.0 * left) as i64
    };
    let fitting = nodes.iter().enumerate().filter(|(_, node)| node.fits(pod));
    let (place, node) = fitting.min_by_key(|(_, node)| -points(node))?;
    let mut gpus: Vec<_> = (0..node.shares.len()).filter(|&gpu| node.shares[gpu] >= pod.share).collect();
    gpus.sort_by_key(|&gpu| node.shares[gpu]);
    gpus.truncate(pod.gpus);
    Some((place, gpus))
}

/// The columns that follow each row's name.
fn numbers<const N: usize>(file: &str) -> anyhow::Result<Vec<[u64; N]>> {
    let path = format!("{FOLDER}/{file}");
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let row = |line: &str| {
        let cells: Result<Vec<u64>, _> = line.split(',').skip(1).take(N).map(str::parse).collect();
        cells?.try_into().map_err(|_| anyhow!("{file} has a short row: {line}"))
    };
    text.lines().skip(1).map(row).collect()
}

/// The trace has no data on racks, power or heat.
fn site_of(nodes: &[Node]) -> anyhow::Result<Site> {
    let line = |(place, node): (usize, &Node)| {
        format!("- {{ id: n{place}, rack: r, gpus: {} }}\n", node.shares.len())
    };
    let lines: String = nodes.iter().enumerate().map(line).collect();
    let document = Document::parse(
        Path::new("site.yaml"),
        format!("name: alibaba\nracks: [{{ id: r }}]\nnodes:\n{lines}"),
    )?;
    let file = SiteFile::from_yaml(document.root(), &KeyPath::default());
    Ok(file.map_err(|problems| document.locate(problems))?.site)
}
