//! The real graph and pool, driven by a simulated clock over seeded workloads.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::pool::{Placement, Pool, RequestId};
use super::*;

const GIB: u64 = 1 << 30;

struct Workload {
    hosts: Vec<Resources>,
    step_limit: Option<usize>,
    tasks: Vec<Task>,
    demands: Vec<Demand>,
}

#[derive(Clone, Copy, Debug)]
struct Interval {
    placement: Placement,
    began: Duration,
    ended: Duration,
}

impl Workload {
    fn new(hosts: Vec<Resources>, step_limit: Option<usize>) -> Self {
        Self { hosts, step_limit, tasks: Vec::new(), demands: Vec::new() }
    }

    fn add(&mut self, dependencies: Vec<usize>, seconds: u64, declared: Resources) -> &mut Self {
        let expected = Duration::from_secs(seconds);
        self.tasks.push(Task { dependencies, expected, may_reserve: true, elastic: false });
        let (hosts, assumed) = ((0..self.hosts.len()).collect(), Resources::new(1.0, 0));
        self.demands.push(Demand { hosts, declared, assumed, ..Demand::default() });
        self
    }

    fn simulate(&self) -> Vec<Interval> {
        let mut graph = Graph::new(self.tasks.clone());
        let urgencies = graph.remaining_paths();
        let mut pool = Pool::new(self.step_limit);
        pool.set_hosts(self.hosts.iter().copied().map(Some));
        let (mut asked, mut running) = (HashMap::new(), BinaryHeap::new());
        let mut intervals = vec![None; self.tasks.len()];
        let (mut now, mut ready) = (Duration::ZERO, graph.start());
        let mut competitors = self.tasks.iter().filter(|task| task.elastic).count();
        loop {
            for id in ready {
                asked.insert(pool.ask(id, urgencies[id], self.demands[id].clone()).unwrap(), id);
            }
            for (request, placement) in
                pool.place(|id| self.tasks[id].elastic.then_some(competitors))
            {
                let id = asked[&request];
                let ended = now + self.tasks[id].expected;
                assert!(intervals[id].replace(Interval { placement, began: now, ended }).is_none());
                running.push(Reverse((ended, request)));
            }
            let Some(Reverse((ended, request))) = running.pop() else { break };
            pool.release(request);
            competitors -= usize::from(self.tasks[asked[&request]].elastic);
            (now, ready) = (ended, graph.succeed(asked[&request]));
        }
        intervals.into_iter().map(|interval| interval.expect("every step runs")).collect()
    }

    /// No schedule can beat the longest chain, or the work spread over all cores or all memory.
    fn lower_bound(&self) -> f64 {
        let chain = Graph::new(self.tasks.clone()).remaining_paths().into_iter().max().unwrap();
        let spread = |part: fn(&Resources) -> u64| {
            let work = self.tasks.iter().zip(&self.demands);
            let work = work
                .map(|(task, demand)| task.expected.as_secs_f64() * part(&demand.declared) as f64);
            work.sum::<f64>() / self.hosts.iter().map(part).sum::<u64>() as f64
        };
        chain.as_secs_f64().max(spread(|it| it.millicores)).max(spread(|it| it.memory))
    }
}

fn random_workload(seed: u64) -> Workload {
    let mut random = fastrand::Rng::with_seed(seed);
    let size = |random: &mut fastrand::Rng| {
        Resources::new(random.u64(1..=8) as f64, random.u64(1..=16) * GIB)
    };
    let hosts = (0..random.usize(1..=4)).map(|_| size(&mut random)).collect();
    let mut workload = Workload::new(hosts, random.bool().then(|| random.usize(1..=6)));
    for id in 0..random.usize(1..60) {
        let dependencies = (0..id).filter(|_| random.usize(..id) < 1).collect();
        let host = random.usize(..workload.hosts.len());
        let most = workload.hosts[host];
        let declared = Resources {
            millicores: random.u64(..=most.millicores) * random.u64(0..=1),
            memory: random.u64(..=most.memory) * random.u64(0..=1),
        };
        workload.add(dependencies, random.u64(1..100), declared);
        workload.demands[id].hosts.retain(|&other| other == host || random.bool());
        workload.demands[id].assumed.memory = random.u64(..32) * GIB * random.u64(0..=1);
        workload.demands[id].oversubscribable = workload.demands[id].hosts.clone();
        workload.tasks[id].elastic = seed.is_multiple_of(2);
    }
    workload
}

#[test]
fn every_step_runs_once_after_its_dependencies_and_within_every_limit() {
    for seed in 0..500 {
        let workload = random_workload(seed);
        let intervals = workload.simulate();
        for (id, interval) in intervals.iter().enumerate() {
            let host = interval.placement.host.unwrap();
            assert!(workload.demands[id].hosts.contains(&host), "seed {seed}");
            assert!(
                workload.tasks[id]
                    .dependencies
                    .iter()
                    .all(|&it| intervals[it].ended <= interval.began)
            );

            let is_beside = |&other: &usize| {
                (intervals[other].began..intervals[other].ended).contains(&interval.began)
            };
            let beside: Vec<usize> = (0..intervals.len()).filter(is_beside).collect();
            assert!(workload.step_limit.is_none_or(|limit| beside.len() <= limit), "seed {seed}");
            let here =
                beside.iter().filter(|&&other| intervals[other].placement.host == Some(host));
            let cores = workload.hosts[host].millicores / 1000;
            let reserves = |&other: &usize| workload.demands[other].declared.millicores > 0;
            if workload.step_limit.is_none() && !here.clone().any(reserves) {
                assert!(here.clone().count() as u64 <= 2 * cores, "seed {seed}");
            }
            let used = here
                .fold(Resources::default(), |sum, &other| sum + workload.demands[other].declared);
            assert_eq!(used - workload.hosts[host], Resources::default(), "seed {seed}");
        }
    }
}

#[test]
fn the_longest_path_starts_first() {
    let (one, mut workload) =
        (Resources::new(1.0, 0), Workload::new(vec![Resources::new(1.0, GIB)], None));
    workload.add(vec![], 50, one).add(vec![], 10, one).add(vec![1], 100, one);
    let starts: Vec<u64> =
        workload.simulate().iter().map(|interval| interval.began.as_secs()).collect();
    assert_eq!(starts, [110, 0, 10]);
}

#[test]
fn a_default_limit_holds_back_only_its_own_steps_and_yields_to_a_step_limit() {
    for (step_limit, expected) in [(None, [0, 0, 10, 0]), (Some(4), [0; 4])] {
        let mut workload = Workload::new(vec![Resources::new(8.0, GIB)], step_limit);
        for id in 0..4 {
            workload.add(vec![], 10, Resources::default());
            workload.demands[id].default_limit = (id < 3).then_some(2);
        }
        let starts = Vec::from_iter(workload.simulate().iter().map(|stay| stay.began.as_secs()));
        assert_eq!(starts, expected);
    }
}

#[test]
fn small_steps_fill_gaps_but_do_not_starve_a_large_one() {
    let mut workload = Workload::new(vec![Resources::new(4.0, GIB)], None);
    workload.add(vec![], 100, Resources::new(2.0, 0)).add(vec![], 90, Resources::new(3.0, 0));
    for _ in 0..50 {
        workload.add(vec![], 7, Resources::new(1.0, 0));
    }
    let intervals = workload.simulate();
    assert_eq!((intervals[1].began, intervals[2].began), (intervals[0].ended, Duration::ZERO));
}

#[test]
fn a_host_that_has_the_image_is_preferred() {
    let mut workload =
        Workload::new(vec![Resources::new(8.0, GIB), Resources::new(2.0, GIB)], None);
    for _ in 0..3 {
        workload.add(vec![], 1, Resources::default());
    }
    workload.demands.iter_mut().for_each(|demand| demand.preferred = vec![1]);
    let hosts: Vec<_> =
        workload.simulate().iter().map(|interval| interval.placement.host.unwrap()).collect();
    assert_eq!(hosts, [1, 1, 0]);
}

#[test]
fn elastic_steps_share_the_cores() {
    let shares = |cores: f64, step_limit, steps: usize| {
        let mut pool = Pool::new(step_limit);
        pool.set_hosts([Some(Resources::new(cores, GIB))]);
        let demand =
            Demand { hosts: vec![0], assumed: Resources::new(1.0, 0), ..Demand::default() };
        for id in 0..steps {
            pool.ask(id, Duration::ZERO, demand.clone()).unwrap();
        }
        pool.place(|_| Some(steps)).iter().map(|(_, placement)| placement.cores).collect::<Vec<_>>()
    };
    assert_eq!(shares(64.0, None, 5), [12; 5]);
    assert_eq!(shares(64.0, Some(2), 5), [32; 2]);
    assert_eq!(shares(2.0, None, 5), [1; 2]);
    assert_eq!(shares(2.0, Some(5), 5), [1; 5]);
}

#[test]
fn the_last_steps_oversubscribe_the_cores_if_that_is_safe_and_gains() {
    let starts = |change: fn(&mut Workload)| {
        let mut workload = Workload::new(vec![Resources::new(2.0, 8 * GIB)], None);
        for id in 0..5 {
            workload.add(vec![], 10, Resources::new(0.0, GIB));
            workload.tasks[id].elastic = true;
            workload.demands[id].oversubscribable = vec![0];
        }
        change(&mut workload);
        workload.simulate().iter().map(|interval| interval.began.as_secs()).collect::<Vec<_>>()
    };
    assert_eq!(starts(|_| ()), [0, 0, 10, 10, 10]);
    let reasons_to_wait: [fn(&mut Workload); 8] = [
        |it| it.demands[4].declared.memory = 0,
        |it| it.demands[3].declared.memory = 0,
        |it| it.demands[4].declared.memory = 7 * GIB,
        |it| it.demands[4].declared.millicores = 1000,
        |it| it.demands[3].declared.millicores = 1000,
        |it| it.demands[4].oversubscribable.clear(),
        |it| it.tasks[4].expected = Duration::from_secs(4),
        |it| it.step_limit = Some(2),
    ];
    for (number, reason) in reasons_to_wait.into_iter().enumerate() {
        assert_eq!(starts(reason), [0, 0, 10, 10, 20], "reason {number}");
    }
}

#[test]
fn what_other_processes_have_taken_is_neither_given_nor_oversubscribed() {
    let mut pool = Pool::new(None);
    pool.set_hosts([Some(Resources::new(4.0, 4 * GIB))]);
    let assumed = Resources::new(1.0, GIB);
    let demand = Demand { hosts: vec![0], oversubscribable: vec![0], assumed, ..Demand::default() };
    pool.ask(0, Duration::ZERO, demand).unwrap();
    for taken in [Resources::new(4.0, 0), Resources::new(0.0, 4 * GIB)] {
        pool.set_taken(&[taken]);
        assert_eq!(pool.place(|_| Some(1)), []);
        assert_eq!(pool.shares(), [(Resources::default(), Some(assumed))]);
    }
    pool.set_taken(&[Resources::new(1.0, GIB)]);
    assert_eq!(pool.place(|_| Some(1))[0].1.cores, 3);
    assert_eq!(pool.shares(), [(Resources::new(3.0, GIB), None)]);
}

/// A host of eight cores, with `N` elastic steps that have just started.
fn started<const N: usize>(memory: u64, step_limit: Option<usize>) -> (Pool, [RequestId; N]) {
    let mut pool = Pool::new(step_limit);
    pool.set_hosts([Some(Resources::new(8.0, memory))]);
    let ids = std::array::from_fn(|step| pool.ask(step, Duration::ZERO, elastic()).unwrap());
    assert_eq!(pool.place(|_| Some(N)).len(), N);
    (pool, ids)
}

fn elastic() -> Demand {
    Demand { hosts: vec![0], assumed: Resources::new(1.0, 0), ..Demand::default() }
}

#[test]
fn running_steps_divide_the_cores_of_those_that_end() {
    for step_limit in [None, Some(4)] {
        let (mut pool, ids @ [a, b, c, d]) = started(64 * GIB, step_limit);
        assert_eq!(ids.map(|id| pool.rebalance(id, GIB)), [Some(2); 4]);
        pool.release(d);
        assert_eq!([a, b, c].map(|id| pool.rebalance(id, GIB).unwrap()), [3, 3, 2]);
        pool.release(a);
        assert_eq!([b, c].map(|id| pool.rebalance(id, GIB).unwrap()), [4, 4]);
        pool.release(b);
        assert_eq!(pool.rebalance(c, GIB), Some(8));
        pool.release(c);
        assert_eq!(pool.shares(), [(Resources::default(), None)]);
    }
}

#[test]
fn a_loan_stays_within_the_memory_and_what_other_processes_leave() {
    for (memory, taken, cores) in [
        (12 * GIB, Resources::default(), 6),
        (9 * GIB, Resources::default(), 4),
        (16 * GIB, Resources::new(1.0, 0), 7),
        (16 * GIB, Resources::new(0.0, 6 * GIB), 5),
    ] {
        let (mut pool, [long, short]) = started(memory, None);
        pool.release(short);
        pool.set_taken(&[taken]);
        assert_eq!(pool.rebalance(long, 2 * GIB), Some(cores));
        let reserved = Resources::new(cores as f64, (cores as u64 - 4) * 2 * GIB);
        assert_eq!(pool.shares(), [(reserved, None)]);
    }
}

#[test]
fn a_loan_is_recalled_for_a_step_a_process_or_the_memory() {
    let borrowing = || {
        let (mut pool, [long, short]) = started(16 * GIB, None);
        pool.release(short);
        assert_eq!(pool.rebalance(long, GIB), Some(8));
        (pool, long)
    };
    let (mut pool, long) = borrowing();
    let late = pool.ask(2, Duration::ZERO, elastic()).unwrap();
    assert_eq!((pool.rebalance(long, GIB), pool.place(|_| Some(2))), (Some(4), vec![]));
    pool.return_loan(long);
    assert_eq!(pool.place(|_| Some(2)), [(late, Placement { host: Some(0), cores: 4 })]);

    let (mut pool, long) = borrowing();
    pool.set_taken(&[Resources::new(1.0, 0)]);
    assert_eq!(pool.rebalance(long, GIB), Some(4));

    let (mut pool, long) = borrowing();
    assert_eq!(pool.rebalance(long, 3 * GIB), Some(4));
    pool.return_loan(long);
    assert_eq!(pool.rebalance(long, 3 * GIB), Some(5));
}

#[test]
fn a_lost_host_ends_only_what_fits_nowhere_else() {
    let mut pool = Pool::new(None);
    pool.set_hosts([Some(Resources::new(8.0, GIB)), Some(Resources::new(2.0, GIB))]);
    let demand =
        |cpus| Demand { hosts: vec![0, 1], declared: Resources::new(cpus, 0), ..Demand::default() };
    assert!(pool.ask(0, Duration::ZERO, demand(9.0)).is_err());
    let [large, small] = [4.0, 2.0].map(|cpus| pool.ask(0, Duration::ZERO, demand(cpus)).unwrap());
    assert_eq!(pool.lose(0), [large]);
    assert_eq!(pool.place(|_| None), [(small, Placement { host: Some(1), cores: 2 })]);
}

/// `scripts/bench` reads the figures that this prints.
#[test]
fn ten_thousand_jobs_on_a_hundred_hosts_end_near_the_lower_bound() {
    let mut random = fastrand::Rng::with_seed(8);
    let hosts = (0..100)
        .map(|n| [16.0, 32.0, 64.0][n % 3])
        .map(|cpus| Resources::new(cpus, 4 * GIB * cpus as u64));
    let mut workload = Workload::new(hosts.collect(), None);
    for id in 0..10_000 {
        // Fifty images, compiles in them, and at the end steps that gather ten compiles each.
        let (dependencies, seconds) = match id {
            0..50 => (vec![], random.u64(30..120)),
            50..9_900 => (vec![random.usize(..50)], random.u64(60..1_800)),
            _ => ((0..10).map(|_| random.usize(50..9_900)).collect(), random.u64(10..60)),
        };
        let cpus = 1 << random.u64(0..4);
        workload.add(
            dependencies,
            seconds,
            Resources::new(cpus as f64, cpus * random.u64(1..=4) * GIB),
        );
    }
    let clock = Instant::now();
    let end = workload.simulate().iter().map(|interval| interval.ended).max().unwrap();
    let ratio = end.as_secs_f64() / workload.lower_bound();
    let figures =
        format!("simulated: ratio {ratio:.3} seconds {:.3}\n", clock.elapsed().as_secs_f64());
    std::io::Write::write_all(&mut std::io::stderr(), figures.as_bytes()).unwrap();
    assert!(ratio <= 1.1, "{ratio}");
}

/// Step 0 fails at once, 1 needs it, and 2 ends only once 0 has.
#[derive(Default)]
struct Fake {
    first_ended: CancellationToken,
    endings: Mutex<Vec<(usize, Ending)>>,
}

impl Worker for Fake {
    fn start(&self, id: usize, _: SlotRequester) -> BoxFuture<'static, bool> {
        match id {
            0 => async { false }.boxed(),
            _ => self.first_ended.clone().cancelled_owned().map(|()| true).boxed(),
        }
    }

    fn ended(&self, id: usize, ending: Ending) {
        self.endings.lock().unwrap().push((id, ending));
        self.first_ended.cancel();
    }
}

#[tokio::test]
async fn a_failure_blocks_its_dependents_and_cancels_others_only_if_asked() {
    for (on_failure, last) in
        [(OnFailure::KeepGoing, Ending::Succeeded), (OnFailure::CancelAll, Ending::Cancelled)]
    {
        let task = |dependencies| Task { dependencies, ..Task::default() };
        let graph = Graph::new(vec![task(vec![]), task(vec![0]), task(vec![])]);
        let (slots, fake) = (Slots::new(&graph, None), Fake::default());
        drive(graph, &slots, &fake, on_failure, &CancellationToken::new()).await;
        assert_eq!(
            *fake.endings.lock().unwrap(),
            [(0, Ending::Failed), (1, Ending::BlockedBy(0)), (2, last)]
        );
    }
}
