//! Random edits and faults. After each, every output equals a clean build's, or the run fails.
//!
//! `VBAKE_MODEL_STEPS` and `VBAKE_MODEL_SEED` choose another run.

use std::fs::{self, File};
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use super::checkout::Checkout;
use super::definition::Definition;
use crate::harness::{BUSYBOX, CuttingProxy, Engine, Outcome, unique};
use crate::jobs::files_in;

const USUAL_STEPS: u64 = 12;
const STEPS_PER_DEFINITION: u64 = 25;

#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    Kill,
    CutLink,
    DamagedStore,
    LostStore,
    /// A second process in the same checkout, with the same store.
    Twin,
    /// A second process in another checkout, with other sources and its own store. The two have the
    /// engine, the existing container and the shared cache in common.
    Neighbour,
}

const FAULTS: [Fault; 12] = {
    use Fault::*;
    [
        None,
        None,
        None,
        None,
        None,
        Kill,
        CutLink,
        DamagedStore,
        DamagedStore,
        LostStore,
        Twin,
        Neighbour,
    ]
};

struct Model {
    engine: Engine,
    /// Of the existing container and the shared cache.
    name: String,
    own: Checkout,
    neighbour: Checkout,
    random: Rng,
    history: Vec<String>,
    /// Whether the store may still hold damage that no run has come upon.
    is_damaged: bool,
}

impl Model {
    fn new(engine: Engine, seed: u64) -> Self {
        let (name, mut random) = (unique("model"), Rng::with_seed(seed));
        engine
            .docker(&format!("run --detach --network none --name {name} {BUSYBOX} sleep 86400"))
            .ok();
        let definition =
            Definition::random(&mut random, &name, engine.host == Engine::machine().host);
        let [own, neighbour] = [(); 2].map(|()| Checkout::new(&engine, definition.clone()));
        let history = vec![format!("seed {seed} on {}", engine.host)];
        Self { engine, name, own, neighbour, random, history, is_damaged: false }
    }

    fn step(&mut self, fault: Fault) {
        let edit = self.own.edit(&mut self.random);
        let mut steps = self.own.steps();
        if self.random.u8(..3) > 0 {
            steps = Vec::from_iter(self.random.choice(steps));
        }
        let command = if self.random.u8(..5) == 0 { "bake" } else { "matrix" };
        self.history.push(format!("{edit}; {fault:?}; {command} {}", steps.join(" ")));
        let arguments = self.own.arguments(command, &steps);
        let mut second = None;
        match fault {
            Fault::None => {}
            Fault::Kill => {
                let running = self.own.project.start(&arguments);
                std::thread::sleep(Duration::from_millis(self.random.u64(..1200)));
                running.signal(Signal::KILL).finish();
            }
            Fault::CutLink => {
                let proxy = CuttingProxy::at_chunk(&self.engine, self.random.usize(..30));
                let cut = self.own.project.run(&format!("{arguments} --host {}", proxy.host));
                self.check(&self.own, &steps, &cut, true);
            }
            Fault::DamagedStore => self.damage_store(),
            Fault::LostStore => {
                let _ = fs::remove_dir_all(self.own.project.store());
                self.is_damaged = false;
                self.forget_outputs();
            }
            Fault::Twin => second = Some((&self.own, self.own.project.start(&arguments))),
            Fault::Neighbour => {
                self.neighbour.edit(&mut self.random);
                self.neighbour.definition = self.own.definition.clone();
                let arguments = self.neighbour.arguments(command, &steps);
                second = Some((&self.neighbour, self.neighbour.project.start(&arguments)));
            }
        }
        let mut outcome = self.own.project.run(&arguments);
        if let Some((checkout, running)) = second {
            self.check(checkout, &steps, &running.finish(), true);
        }
        // Each run throws out the damage that it comes upon. Docker 20.10 has one name for a
        // context's image, so a second process can fail a build.
        for _ in 0..3 {
            let is_excused = (self.is_damaged && outcome.stderr.contains("damaged"))
                || outcome.stderr.contains("another run replaced");
            if outcome.code != Some(0) && is_excused {
                outcome = self.own.project.run(&arguments);
            }
        }
        self.check(&self.own, &steps, &outcome, false);
    }

    fn check(&self, checkout: &Checkout, steps: &[String], outcome: &Outcome, may_fail: bool) {
        let account = || {
            let (history, definition) = (self.history.join("\n"), &checkout.definition);
            format!("\n{history}\n{definition:#?}\n{}", outcome.stderr)
        };
        let expected = Vec::from_iter(steps.iter().map(|step| checkout.expected(step)));
        if outcome.code != Some(0) {
            let is_error = matches!(outcome.code, Some(1 | 3));
            assert!(is_error && (may_fail || expected.contains(&None)), "it failed{}", account());
            return;
        }
        for (step, expected) in steps.iter().zip(expected) {
            assert_eq!(Some(checkout.found(step)), expected, "in {step}{}", account());
        }
    }

    /// Changes a byte of some files, keeping their size and time, or cuts or removes them.
    fn damage_store(&mut self) {
        let store = self.own.project.store();
        let files = if store.exists() { files_in(&store) } else { String::new() };
        let files = files.split(' ').filter(|path| path.contains('/'));
        for path in Vec::from_iter(files.filter(|_| self.random.u8(..6) == 0)) {
            if path.starts_with("ledgers/") {
                self.forget_outputs();
            }
            let path = store.join(path);
            let (mut bytes, time) = (fs::read(&path).unwrap(), path.metadata().unwrap().modified());
            let position = self.random.usize(..bytes.len().max(1));
            match self.random.u8(..4) {
                0 => fs::remove_file(&path).unwrap(),
                kind => {
                    bytes.iter_mut().skip(position).take(1).for_each(|byte| *byte ^= 1);
                    fs::write(&path, if kind == 1 { &bytes[..position] } else { &bytes }).unwrap();
                    File::open(&path).unwrap().set_modified(time.unwrap()).unwrap();
                }
            }
        }
        self.is_damaged = true;
    }

    /// Without its ledger, an output among the sources cannot be told from them.
    fn forget_outputs(&self) {
        self.own.clean();
        self.own.arguments("", &[]);
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.engine.docker(&format!("rm --force {}", self.name));
    }
}

#[test]
fn every_result_equals_a_clean_builds() {
    let number = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let (steps, seed) = (number("VBAKE_MODEL_STEPS", USUAL_STEPS), number("VBAKE_MODEL_SEED", 1));
    for (seed, done) in (seed..).zip((0..steps).step_by(STEPS_PER_DEFINITION as usize)) {
        let engine = if seed % 4 == 0 { Engine::machine() } else { Engine::modern() };
        let mut model = Model::new(engine, seed);
        let mut faults = FAULTS.repeat(3);
        faults.chunks_mut(FAULTS.len()).for_each(|round| model.random.shuffle(round));
        for fault in faults.into_iter().take(STEPS_PER_DEFINITION.min(steps - done) as usize) {
            model.step(fault);
        }
    }
}
