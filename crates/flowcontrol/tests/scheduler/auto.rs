//! The total follows the server.

use sluice_flowcontrol::scheduler::Seats;
use sluice_flowcontrol::{LevelConfig, Policy};

use crate::level;
use crate::simulation::{Crowd, GET, LIST, Simulation, Work, flood, probe};

const AUTO: Seats = Seats::Auto { min: 8, max: 10_000 };
const HEAVY_GET: Work = Work { cpu: 0.01, ..GET };
const HOOKED_WRITE: Work = Work { request: "PUT /api/v1/namespaces/a/pods/p", cpu: 0.002, delay: 0.2, bytes: 2000 };
const METRICS: Work = Work { request: "GET /apis/metrics.k8s.io/v1beta1/pods", cpu: 0.001, delay: 0.01, bytes: 5000 };

/// The default policy, with `workload-low` as level 0.
fn server(cores: f64, seed: u64) -> Simulation {
    let mut levels = Policy::builtin().levels().to_vec();
    levels.sort_by_key(|level| level.name != "workload-low");
    Simulation::new(AUTO, &levels, cores, seed)
}

fn many(work: Work, clients: usize) -> Crowd {
    Crowd { flows: clients.div_ceil(10), ..flood(work, clients) }
}

fn mean(seeds: u32, figure: impl Fn(u64) -> f64) -> f64 {
    (0..seeds.into()).map(figure).sum::<f64>() / f64::from(seeds)
}

#[test]
fn a_small_server_gets_one_list_at_a_time_from_the_first_second() {
    for seed in 0..20 {
        let mut simulation = server(1.0, seed);
        simulation.add(flood(LIST, 200));
        let quiet = simulation.add(probe(GET));
        let span = simulation.run(60.0);
        assert!(span.busy > 0.95 && span.crowding < 1.1, "seed {seed}: {} busy, {} jobs", span.busy, span.crowding);
        assert_eq!(span.crowds[quiet].longest_wait, 0.0);
    }
}

#[test]
fn noise_seldom_lets_a_second_list_onto_a_small_server() {
    let crowding = mean(160, |seed| {
        let mut simulation = server(1.0, seed);
        simulation.noise = 0.3;
        simulation.add(probe(GET));
        simulation.add(many(LIST, 100));
        simulation.run(60.0).crowding
    });
    assert!(crowding < 1.15, "{crowding} jobs");
}

#[test]
fn baseline_probes_leave_slow_lists_most_of_the_server() {
    let busy = mean(20, |seed| {
        let mut simulation = server(16.0, seed);
        simulation.noise = 0.3;
        simulation.add(probe(GET));
        simulation.add(many(Work { cpu: 2.0, bytes: 200_000_000, ..LIST }, 100));
        simulation.run(200.0).busy
    });
    assert!(busy > 0.75, "{busy} busy");
}

#[test]
fn a_flood_of_gets_waits_in_the_gateway_and_not_in_the_server() {
    // The quicker the server, the less its other callers should wait.
    for (cpu, most) in [(0.0005, 0.02), (0.002, 0.06)] {
        for seed in 0..5 {
            let (mut simulation, get) = (server(2.0, seed), Work { cpu, ..GET });
            let quiet = simulation.add(probe(get));
            simulation.run(5.0);
            simulation.add(flood(get, 200));
            let span = simulation.run(60.0);
            let p99 = span.crowds[quiet].p99();
            assert!(span.busy > 0.95 && p99 < most, "{cpu} s, seed {seed}: {} busy, p99 {p99}", span.busy);
        }
    }
}

#[test]
fn a_noisy_64_core_server_with_10000_clients_is_busy_after_15_seconds() {
    let mixes: [&[Work]; 3] = [&[HEAVY_GET], &[LIST], &[HEAVY_GET, LIST, HOOKED_WRITE, GET]];
    // Writes are allowed a quarter of their webhook's time too, so a server with many of them is left more crowded.
    for (mix, (seeds, most)) in mixes.into_iter().zip([(2, 8.0), (25, 8.0), (2, 10.0)]) {
        for seed in 0..seeds {
            let mut simulation = server(64.0, seed);
            simulation.noise = 0.3;
            for &work in mix {
                simulation.add(many(work, 10_000 / mix.len()));
            }
            simulation.run(15.0);
            let span = simulation.run(15.0);
            assert!(
                span.busy >= 0.85 && span.crowding < most,
                "seed {seed}: {} busy, {} jobs",
                span.busy,
                span.crowding
            );
        }
    }
}

#[test]
fn the_total_follows_a_halving_and_a_doubling_of_capacity_within_10_seconds() {
    for work in [HEAVY_GET, LIST] {
        for seed in 0..5 {
            let mut simulation = server(16.0, seed);
            simulation.add(many(work, 500));
            simulation.run(20.0);
            let before = simulation.run(5.0).crowding;
            for cores in [8.0, 16.0, 32.0] {
                simulation.server.cores = cores;
                simulation.run(7.0);
                let span = simulation.run(3.0);
                let (busy, crowding) = (span.busy, span.crowding);
                assert!(
                    busy > 0.85 && crowding < 1.5 * before,
                    "seed {seed}, {cores} cores: {busy}, {crowding} for {before}"
                );
            }
        }
    }
}

#[test]
fn the_total_does_not_creep_up_under_a_lasting_flood() {
    for (work, replicas) in [(HEAVY_GET, 1), (LIST, 1), (HEAVY_GET, 3), (LIST, 3)] {
        let mut simulation = server(32.0, 1);
        for replica in 0..replicas {
            simulation.add(Crowd { replica, ..many(work, 500) });
        }
        simulation.run(120.0);
        let span = simulation.run(30.0);
        assert!(
            span.busy > 0.9 && span.crowding < 4.0,
            "{replicas} replicas: {} busy, {} jobs",
            span.busy,
            span.crowding
        );
    }
}

#[test]
fn none_of_three_replicas_under_uneven_load_starves() {
    let least_share = |work, seed| {
        let mut simulation = server(16.0, seed);
        for (replica, clients) in [1000, 100, 20].into_iter().enumerate() {
            simulation.add(Crowd { replica, ..many(work, clients) });
            simulation.run(7.0);
        }
        simulation.run(20.0);
        let span = simulation.run(30.0);
        assert!(span.busy > 0.85, "seed {seed}: {} busy", span.busy);
        let served = || span.crowds.iter().map(|crowd| crowd.latencies.len());
        served().min().unwrap() as f64 / served().sum::<usize>() as f64
    };
    assert!((0..5).all(|seed| least_share(HEAVY_GET, seed) > 0.1));
    // Lists come in whole ones. In about one run of four a replica is left with one at a time, which is a fortieth.
    let shares: Vec<f64> = (0..30).map(|seed| least_share(LIST, seed)).collect();
    let at_one = shares.iter().filter(|&&share| share <= 0.05).count();
    assert!(shares.iter().all(|&share| share > 0.02) && at_one <= 12, "{shares:?}");
}

#[test]
fn writers_behind_a_slow_webhook_are_not_throttled() {
    let mut simulation = server(2.0, 1);
    let writers = simulation.add(flood(HOOKED_WRITE, 50));
    let served = simulation.run(60.0).crowds[writers].latencies.len() as f64;
    assert!(served > 0.97 * 50.0 * 60.0 / 0.2025, "{served}");
}

#[test]
fn a_webhook_that_turns_slow_is_soon_normal() {
    for with_gets in [false, true] {
        let mut simulation = server(4.0, 1);
        let writers = simulation.add(flood(Work { delay: 0.0, ..HOOKED_WRITE }, 50));
        if with_gets {
            simulation.add(Crowd { pause: 0.02, ..many(GET, 20) });
        }
        simulation.run(12.0);
        simulation.crowds[writers].work = HOOKED_WRITE;
        simulation.run(5.0);
        let served = simulation.run(10.0).crowds[writers].latencies.len() as f64;
        assert!(served > 0.9 * 50.0 * 10.0 / 0.2025, "{served}");
    }
}

#[test]
fn a_storage_stall_leaves_no_lasting_throttle() {
    for work in [HEAVY_GET, LIST] {
        for seed in 0..10 {
            let mut simulation = server(16.0, seed);
            simulation.add(many(work, 500));
            simulation.run(20.0);
            simulation.server.cores = 0.0;
            simulation.run(5.0);
            simulation.server.cores = 16.0;
            simulation.run(3.0);
            let span = simulation.run(10.0);
            assert!(span.busy > 0.9 && span.crowding < 4.0, "seed {seed}: {} busy, {} jobs", span.busy, span.crowding);
        }
    }
}

#[test]
fn one_slow_aggregated_api_throttles_nothing_else() {
    for (name, others) in
        [("light", Crowd { pause: 0.05, ..many(GET, 50) }), ("gets", many(GET, 200)), ("lists", many(LIST, 200))]
    {
        for seed in 0..5 {
            let mut simulation = server(8.0, seed);
            let others = simulation.add(others);
            let metrics = simulation.add(Crowd { pause: 0.5, ..many(METRICS, 50) });
            simulation.run(20.0);
            let before = simulation.run(20.0).crowds[others].latencies.len() as f64;
            simulation.crowds[metrics].work.delay = 5.0;
            let after = simulation.run(20.0).crowds[others].latencies.len() as f64;
            assert!(after > 0.9 * before, "{name}, seed {seed}: from {before} to {after}");
        }
    }
}

#[test]
fn the_servers_own_refusals_are_heard() {
    let mut simulation = server(64.0, 1);
    simulation.sheds_at = 20;
    let clients = simulation.add(many(HEAVY_GET, 2000));
    simulation.run(5.0);
    let span = simulation.run(30.0);
    let (served, shed) = (span.crowds[clients].latencies.len(), span.crowds[clients].shed);
    assert!(shed < served / 20 && served > 30 * 2000 * 7 / 10, "{served} served, {shed} shed");
}

#[test]
fn a_flood_of_new_lists_is_brought_down_from_the_total_of_a_busier_time() {
    let crowding = mean(20, |seed| {
        let mut simulation = server(2.0, seed);
        let writers = simulation.add(flood(Work { cpu: 0.0001, delay: 1.0, ..HOOKED_WRITE }, 300));
        simulation.run(20.0);
        assert!(simulation.replicas[0].total_seats() >= 300);
        simulation.crowds[writers].pause = 1000.0;
        simulation.add(flood(LIST, 200));
        simulation.run(12.0);
        let span = simulation.run(20.0);
        assert!(span.busy > 0.85 && span.crowding < 2.5, "seed {seed}: {} busy, {} jobs", span.busy, span.crowding);
        span.crowding
    });
    assert!(crowding < 1.75, "{crowding} jobs");
}

#[test]
fn a_flood_of_known_lists_does_not_meet_the_total_of_a_busier_time() {
    let mut simulation = server(2.0, 1);
    simulation.add(Crowd { pause: 2.0, ..probe(LIST) });
    let writers = simulation.add(flood(Work { cpu: 0.0001, delay: 1.0, ..HOOKED_WRITE }, 300));
    simulation.run(40.0);
    assert!(simulation.replicas[0].total_seats() >= 300);
    simulation.crowds[writers].pause = 1000.0;
    simulation.run(60.0);
    simulation.add(flood(LIST, 200));
    let crowding = simulation.run(3.0).crowding;
    assert!(crowding < 2.0, "{crowding} jobs");
}

#[test]
fn a_level_that_may_not_borrow_still_fills_an_idle_server() {
    let small = LevelConfig { borrowing_limit_percent: Some(0), ..level("small", 1, 0) };
    let mut simulation = Simulation::new(AUTO, &[small, level("idle", 19, 0)], 8.0, 1);
    simulation.add(flood(HEAVY_GET, 200));
    simulation.run(5.0);
    assert!(simulation.run(20.0).busy > 0.85);
}

#[test]
fn the_total_stays_within_its_bounds() {
    let mut simulation = Simulation::new(Seats::Auto { min: 20, max: 30 }, &[level("only", 1, 0)], 1000.0, 1);
    simulation.add(flood(HEAVY_GET, 200));
    simulation.run(3.0);
    assert_eq!(simulation.replicas[0].total_seats(), 30);
    simulation.server.cores = 1.0;
    let totals = (0..30).map(|_| {
        simulation.run(0.1);
        simulation.replicas[0].total_seats()
    });
    assert_eq!(totals.min(), Some(20));
}

#[test]
fn a_flood_of_writes_that_are_slow_for_the_server_itself_is_still_held() {
    for seed in 0..5 {
        let mut simulation = server(2.0, seed);
        simulation.add(flood(Work { cpu: 0.3, delay: 0.0, ..HOOKED_WRITE }, 200));
        let crowding = simulation.run(60.0).crowding;
        assert!(crowding < 15.0, "seed {seed}: {crowding} jobs");
    }
}

#[test]
fn a_flood_of_slow_lists_of_custom_resources_runs_one_at_a_time_on_a_small_server() {
    for seed in 0..5 {
        let mut simulation = server(1.0, seed);
        simulation.add(flood(Work { request: "GET /apis/example.com/v1/things", cpu: 2.0, ..LIST }, 20));
        let crowding = simulation.run(120.0).crowding;
        assert!(crowding < 1.3, "seed {seed}: {crowding} jobs");
    }
}

#[test]
fn writers_behind_a_hanging_webhook_leave_their_neighbours_their_throughput() {
    let mut simulation = server(4.0, 1);
    let neighbours = simulation.add(flood(Work { delay: 0.005, ..HOOKED_WRITE }, 8));
    simulation.run(5.0);
    let before = simulation.run(20.0).crowds[neighbours].latencies.len() as f64;
    simulation.add(flood(Work { request: "PUT /api/v1/namespaces/b/pods/p", delay: 10.0, ..HOOKED_WRITE }, 200));
    let after = simulation.run(20.0).crowds[neighbours].latencies.len() as f64;
    assert!(after > 0.9 * before, "from {before} to {after}");
}
