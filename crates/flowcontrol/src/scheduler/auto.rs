//! `--seats auto`: keeps the total just above what the server can work on at once, so that the waiting happens here.
//!
//! By Little's law, a load of `L` seats at a lateness of `r` would be exactly on time at `L / r`. Each round moves the
//! total there. Since a reply is allowed a quarter more than its baseline, the total grows by at least that much per
//! round while the server keeps up, and settles a quarter above the point where it stops keeping up.
//!
//! Two things are added to that. A *leap* doubles the load, because a quarter more than one list is still one list. A
//! *dip* lowers it until nothing waits in the server, because baselines can only be measured then.

mod baseline;
mod leap;
mod round;
mod step;

use self::baseline::{Baselines, Keys};
use self::leap::{Foothold, Leaps};
use self::round::{Reading, Round, Sample};
use self::step::Step;
use super::cost::{Ending, Shape};

/// With no more than these other seats in use, a reply's time counts towards its baseline.
const CALM_LOAD: f64 = 8.0;
/// Dips begin at multiples of this on the scheduler's clock. Replicas that run it from the wall clock thus dip
/// together, and none takes the others' load for the server's usual speed.
const DIP_PERIOD: f64 = 10.0;
const DIP_DEPTH: f64 = 0.5;
/// Another replica keeps its own requests on time, so it cannot make ours later than this.
const RIVALS_LATENESS: f64 = 2.5;
const MAX_ON_TRIAL: usize = 256;
const RESTART_PAUSE: f64 = 2.0;
/// A 504 that came sooner than this was a time-out of the caller's own choosing.
const LONG_TIMEOUT: f64 = 10.0;

/// The controller's readings when a request took its seats.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mark {
    area: f64,
}

/// A request that has left its seats.
pub(super) struct Finished<'a> {
    pub(super) shape: &'a Shape,
    pub(super) ending: &'a Ending,
    pub(super) seats: u32,
    pub(super) since: f64,
    pub(super) mark: Mark,
    pub(super) reserved: bool,
    /// The total had a say in when it started.
    pub(super) limited: bool,
}

#[derive(Debug)]
pub(super) struct Auto {
    min: f64,
    max: f64,
    total: f64,
    baselines: Baselines,
    on_trial: Vec<OnTrial>,
    round: Round,
    /// All seats in use, and their integral over time.
    load: u32,
    area: f64,
    area_at: f64,
    /// Since when the total has been too low to hold the server up.
    low_since: Option<f64>,
    dip: Option<Dip>,
    next_dip: f64,
    next_restart: f64,
    /// The last round was as late as another replica's load could make it. Taking that for the usual speed would
    /// have the replicas bid each other up, so it waits for a dip to confirm it.
    outbid: bool,
    leaps: Leaps,
}

/// A reply that counts towards its unsettled baseline if it turns out that nothing held its round up.
#[derive(Debug)]
struct OnTrial {
    keys: Keys,
    seconds: f64,
    at: f64,
}

#[derive(Clone, Copy, Debug)]
struct Dip {
    total: f64,
    until: f64,
}

impl Auto {
    pub(super) fn new(min: u32, max: u32) -> Self {
        Self {
            min: min.into(),
            max: max.max(min).into(),
            total: min.into(),
            baselines: Baselines::default(),
            on_trial: Vec::new(),
            round: Round::default(),
            load: 0,
            area: 0.0,
            area_at: 0.0,
            low_since: Some(0.0),
            dip: None,
            next_dip: 0.0,
            next_restart: 0.0,
            outbid: false,
            leaps: Leaps::new(),
        }
    }

    pub(super) fn total(&self) -> u32 {
        self.dip.map_or(self.total, |dip| dip.total).ceil() as u32
    }

    pub(super) fn remembered(&self) -> usize {
        self.baselines.len()
    }

    pub(super) fn add_load(&mut self, seats: i32, now: f64) -> Mark {
        self.area += f64::from(self.load) * (now - self.area_at);
        self.area_at = now;
        self.load = self.load.strict_add_signed(seats);
        Mark { area: self.area }
    }

    /// A request has to wait for the pool.
    pub(super) fn note_pool_bound(&mut self) {
        self.round.pool_bound = true;
    }

    /// A request has to wait at its level's upper limit.
    pub(super) fn note_capped(&mut self) {
        self.round.capped = true;
    }

    pub(super) fn finish(&mut self, request: Finished<'_>, now: f64) {
        let Finished { shape, ending, since, .. } = request;
        self.add_load(-request.seats.cast_signed(), now);
        let (seats, seconds) = (f64::from(request.seats), ending.server_time(now - since));
        let load = if now > since { (self.area - request.mark.area) / (now - since) } else { seats };
        let reading = if ending.status == Some(504) && seconds >= LONG_TIMEOUT {
            Reading::Against { baseline: seconds / 10.0 }
        } else if ending.complete && !ending.shed {
            let calm = load - seats <= CALM_LOAD || request.limited && self.low_since.is_some_and(|low| since >= low);
            self.compare_and_learn(Keys::of(shape, ending), seconds, calm, now)
        } else {
            Reading::Cut
        };
        self.round.add(&Sample { seats, seconds, load, reserved: request.reserved, reading });
    }

    /// A reply is `calm` if our own load cannot have held it up.
    fn compare_and_learn(&mut self, keys: Keys, seconds: f64, calm: bool, now: f64) -> Reading {
        let baseline = self.baselines.get(keys);
        let settled = baseline.is_some_and(|(_, settled)| settled);
        if calm && (!settled || !self.outbid || self.dip.is_some()) {
            self.baselines.learn(keys, seconds, now);
        } else if baseline.is_some() && !settled && self.on_trial.len() < MAX_ON_TRIAL {
            self.on_trial.push(OnTrial { keys, seconds, at: now });
        }
        baseline.map_or(Reading::Unknown, |(baseline, _)| Reading::Against { baseline })
    }

    pub(super) fn leaping_since(&self) -> Option<f64> {
        self.leaps.is_under_way().then_some(self.round.began)
    }

    pub(super) fn call_leap_off(&mut self, now: f64) {
        self.total = self.leaps.call_off(now).map_or(self.total, |from| from.total).clamp(self.min, self.max);
        self.begin_round(now);
    }

    /// Ends the dip or the round if it is due.
    pub(super) fn advance(&mut self, wide_running: impl Fn() -> bool, now: f64) {
        self.add_load(0, now);
        match self.dip {
            Some(dip) if now < dip.until => return,
            Some(_) => self.dip = None,
            None if self.round.is_over(now, self.area, wide_running) => {
                self.total = self.next_total(now).clamp(self.min, self.max);
                self.outbid = self.round.pool_bound
                    && self.round.lateness().is_some_and(|late| (1.0..RIVALS_LATENESS).contains(&late));
                self.consider_restart(now);
                self.consider_dip(now);
            }
            None => return,
        }
        self.begin_round(now);
    }

    fn begin_round(&mut self, now: f64) {
        let low = self.dip.is_some() || self.total <= self.min;
        self.low_since = low.then(|| self.low_since.unwrap_or(now));
        self.on_trial.clear();
        self.round = Round::new(now, self.area);
    }

    fn next_total(&mut self, now: f64) -> f64 {
        let step = Step::after(&self.round, self.total, now);
        let leapt_from = self.leaps.land();
        let leapt = leapt_from.is_some();
        let Some(measured) = self.round.lateness() else { return step.kept };
        let lateness = measured / step.margin();

        let unmoved = !self.on_trial.is_empty() && leapt_from.is_some_and(|from| from.is_unmoved_at(measured));
        if (unmoved || measured <= 1.0 && !leapt) && self.round.is_mostly_judged() {
            self.on_trial.iter().for_each(|reply| self.baselines.learn(reply.keys, reply.seconds, reply.at));
        }
        if lateness > 1.0 && !unmoved {
            if leapt {
                self.leaps.failed(measured, now);
            }
            return step.down(lateness);
        }
        if leapt {
            self.leaps.succeeded();
        }
        if self.leaps.is_due(now) && step.is_worth_a_leap(lateness) {
            self.leaps.begin(Foothold { total: step.kept, lateness: measured });
            return step.leap();
        }
        step.up(lateness)
    }

    /// Starts over if most of the load has no baseline and cannot get one as things stand.
    fn consider_restart(&mut self, now: f64) {
        let (round, unknown) = (&self.round, self.round.unknown_share());
        if unknown > 0.5 && unknown * round.load() > round.widest + CALM_LOAD && now >= self.next_restart {
            self.total = self.min;
            self.next_restart = now + RESTART_PAUSE;
        }
    }

    fn consider_dip(&mut self, now: f64) {
        if now < self.next_dip {
            return;
        }
        let round = &self.round;
        let total = (DIP_DEPTH * round.unqueued_load() - round.reserved_load()).max(self.min);
        let seconds = (0.25 + 2.5 * round.usual_seconds()).min(DIP_PERIOD);
        let mut earliest = now;
        if round.pool_bound && (total < self.total || self.outbid) {
            self.dip = Some(Dip { total, until: now + seconds });
            earliest += 5.0 * seconds;
        }
        self.next_dip = ((earliest / DIP_PERIOD).floor() + 1.0) * DIP_PERIOD;
    }
}
