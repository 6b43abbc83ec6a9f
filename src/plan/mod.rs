//! The graph of a run: which steps, in what order, and what each wants of the others. Pure.

mod selector;

use std::collections::{HashMap, HashSet};

pub use self::selector::Selector;
use crate::bakefile::{Bakefile, Body, Definition, Kind, Role};
use crate::error::Problem;

pub struct Plan {
    bakefile: Bakefile,
    /// Each comes after all that it depends on.
    nodes: Vec<Node>,
    positions: HashMap<String, usize>,
}

#[derive(Debug)]
pub struct Node {
    pub name: String,
    pub dependencies: Vec<Edge>,
    pub dependents: Vec<Edge>,
    pub intent: Intent,
    /// Whether it runs even if it is cached.
    pub rebuild: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    /// The position of the step at the other end.
    pub step: usize,
    pub carries: Carries,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Carries {
    /// A target's image, for a job to run in.
    Image,
    /// A target's build, for another target to build on.
    Parent,
    /// A step's files, which for a target are its final stage.
    Files,
    /// Nothing: the other step writes a path or an image tag that this one reads.
    Order,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Run,
    /// `--only` passed it over, but a wheel can use its result if that is cached and current.
    IfCached,
    /// `--only` passed it over.
    Excluded,
    /// Its `when` is false.
    Off,
}

impl Plan {
    pub fn new(
        bakefile: Bakefile,
        only: &[Selector],
        rebuild: &[Selector],
    ) -> Result<Self, Problem> {
        let mut plan = Self { bakefile, nodes: Vec::new(), positions: HashMap::new() };
        plan.order();
        for id in plan.matching("--rebuild", rebuild)? {
            plan.nodes[id].rebuild = true;
        }
        if !only.is_empty() {
            plan.narrow(&plan.matching("--only", only)?);
        }
        Ok(plan)
    }

    pub fn bakefile(&self) -> &Bakefile {
        &self.bakefile
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    pub fn definition(&self, id: usize) -> &Definition {
        &self.bakefile.steps[&self.nodes[id].name]
    }

    /// The names of all that the step `name` waits for, directly or not.
    pub fn needed_by(&self, name: &str) -> HashSet<&str> {
        let id = Vec::from_iter(self.position(name));
        let reached = self.nodes.iter().zip(self.reach(&id, |node| &node.dependencies));
        let names = reached.filter(|(_, is_reached)| *is_reached).map(|(node, _)| &*node.name);
        names.filter(|other| *other != name).collect()
    }

    /// What a step is for, as `key=value` pairs: its `variant`, or else its place in a matrix.
    pub fn variant(&self, id: usize) -> String {
        let definition = self.definition(id);
        let mut pairs = variant_pairs(definition);
        if pairs.is_empty() {
            pairs = matrix_pairs(definition);
        }
        let joined = pairs.chunk_by(|a, b| a.0 == b.0).map(|same_key| {
            let values: Vec<&str> = same_key.iter().map(|&(_, value)| value).collect();
            format!("{}={}", same_key[0].0, values.join(","))
        });
        joined.collect::<Vec<_>>().join(" ")
    }

    /// Lists the requested steps, each after its dependencies. Chains may be too long to recurse.
    fn order(&mut self) {
        let bakefile = &self.bakefile;
        let mut pending: Vec<(&str, bool)> =
            bakefile.requested.iter().rev().map(|name| (name.as_str(), false)).collect();
        while let Some((name, is_expanded)) = pending.pop() {
            if self.positions.contains_key(name) {
                continue;
            }
            let definition = &bakefile.steps[name];
            let wanted = wants(bakefile, definition);
            if !is_expanded {
                pending.push((name, true));
                pending.extend(wanted.iter().rev().map(|&(name, _)| (name, false)));
                continue;
            }
            let id = self.nodes.len();
            let edges =
                wanted.iter().map(|&(name, carries)| Edge { step: self.positions[name], carries });
            let mut dependencies: Vec<Edge> = edges.collect();
            dependencies.sort_unstable();
            dependencies.dedup();
            for edge in &dependencies {
                self.nodes[edge.step].dependents.push(Edge { step: id, ..*edge });
            }
            let intent = if definition.when { Intent::Run } else { Intent::Off };
            let name = name.to_owned();
            self.positions.insert(name.clone(), id);
            self.nodes.push(Node {
                name,
                dependencies,
                dependents: Vec::new(),
                intent,
                rebuild: false,
            });
        }
    }

    fn matching(&self, flag: &str, selectors: &[Selector]) -> Result<Vec<usize>, Problem> {
        let mut chosen = Vec::new();
        for selector in selectors {
            let found = selector.find(self);
            if found.is_empty() {
                return Err(selector.matches_nothing(flag, self));
            }
            chosen.extend(found);
        }
        Ok(chosen)
    }

    /// Keeps `chosen` and what they need, and the wheels that they are part of.
    fn narrow(&mut self, chosen: &[usize]) {
        let needed = self.reach(chosen, |node| &node.dependencies);
        let downstream = self.reach(chosen, |node| &node.dependents);
        let is_wheel = |id: &usize| downstream[*id] && self.definition(*id).kind() == Kind::Wheel;
        let wheels: Vec<usize> = (0..self.nodes.len()).filter(is_wheel).collect();
        let for_wheels = self.reach(&wheels, |node| &node.dependencies);
        for (id, node) in self.nodes.iter_mut().enumerate() {
            if node.intent == Intent::Run && !needed[id] && wheels.binary_search(&id).is_err() {
                node.intent = if for_wheels[id] { Intent::IfCached } else { Intent::Excluded };
            }
        }
    }

    fn reach(&self, from: &[usize], edges: fn(&Node) -> &Vec<Edge>) -> Vec<bool> {
        let mut reached = vec![false; self.nodes.len()];
        let mut pending = from.to_vec();
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut reached[id], true) {
                pending.extend(edges(&self.nodes[id]).iter().map(|edge| edge.step));
            }
        }
        reached
    }
}

fn wants<'a>(bakefile: &'a Bakefile, definition: &'a Definition) -> Vec<(&'a str, Carries)> {
    let references = definition.references().into_iter().flat_map(|reference| {
        let carries = match reference.role {
            Role::Image => Carries::Image,
            Role::Context { kind: Kind::Target, .. } => Carries::Parent,
            _ => Carries::Files,
        };
        bakefile.expand(reference.name).steps().iter().map(move |name| (name.as_str(), carries))
    });
    let writers = bakefile.overlaps.after.get(&definition.name).into_iter().flatten();
    references.chain(writers.map(|name| (name.as_str(), Carries::Order))).collect()
}

fn variant_pairs(definition: &Definition) -> Vec<(&str, &str)> {
    match &definition.body {
        Body::Job(job) => job.variant.pairs().collect(),
        _ => Vec::new(),
    }
}

fn matrix_pairs(definition: &Definition) -> Vec<(&str, &str)> {
    let values = definition.matrix.iter().flat_map(|matrix| &matrix.values);
    values.map(|(key, value)| (key.as_str(), value.as_str())).collect()
}
