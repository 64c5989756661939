//! `--seats auto`: keeps the total just above what the server can work on at once, so that the waiting happens here.
//!
//! By Little's law, a load of `L` seats at a lateness of `r` would be exactly on time at `L / r`. Each round moves the
//! total there. Since a reply is allowed a quarter more than its baseline, the total grows by at least that much per
//! round while the server keeps up, and settles a quarter above the point where it stops keeping up.
//!
//! Two things are added to that. A *leap* doubles the load, because a quarter more than one list is still one list. A
//! *dip* lowers it until nothing waits in the server, because baselines can only be measured then.

use super::baseline::{Baselines, Keys};
use super::cost::{Ending, NARROW_SEATS, Shape};
use super::round::{Reading, Round, Sample};

/// With no more than these other seats in use, a reply's time counts towards its baseline.
const CALM_LOAD: f64 = 8.0;
/// What is left of unneeded seats after a second, so that a flood does not meet the total of a busier time.
const DECAY: f64 = 0.9;
/// Dips begin at multiples of this on the scheduler's clock. Replicas that run it from the wall clock thus dip
/// together, and none takes the others' load for the server's usual speed.
const DIP_PERIOD: f64 = 10.0;
const DIP_DEPTH: f64 = 0.5;
/// Another replica keeps its own requests on time, so it cannot make ours later than this.
const RIVALS_LATENESS: f64 = 2.5;
const MAX_ON_TRIAL: usize = 256;
/// A leap that raises lateness by less than this factor found room.
const UNMOVED: f64 = 1.25;
const RESTART_PAUSE: f64 = 2.0;
/// Seconds without a leap after one that plainly failed. Each further failure triples it.
const LEAP_PAUSE: [f64; 2] = [20.0, 180.0];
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
    /// Replies of this round that count towards their unsettled baselines if it turns out that nothing held them up.
    on_trial: Vec<(Keys, f64, f64)>,
    pub(super) round: Round,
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
    leapt_from: Option<Foothold>,
    next_leap: f64,
    leap_pause: f64,
}

/// How things stood before a leap.
#[derive(Clone, Copy, Debug)]
struct Foothold {
    total: f64,
    lateness: f64,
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
            leapt_from: None,
            next_leap: 0.0,
            leap_pause: LEAP_PAUSE[0],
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

    pub(super) fn finish(&mut self, request: Finished<'_>, now: f64) {
        let Finished { shape, ending, since, .. } = request;
        self.add_load(-request.seats.cast_signed(), now);
        let (seats, seconds) = (f64::from(request.seats), ending.server_time(now - since));
        let load = if now > since { (self.area - request.mark.area) / (now - since) } else { seats };
        let reading = if ending.status == Some(504) && seconds >= LONG_TIMEOUT {
            Reading::Against { baseline: seconds / 10.0 }
        } else if ending.complete && !ending.shed {
            let keys = Keys::of(shape, ending);
            let calm = load - seats <= CALM_LOAD || request.limited && self.low_since.is_some_and(|low| since >= low);
            let baseline = self.baselines.get(keys);
            let settled = baseline.is_some_and(|(_, settled)| settled);
            if calm && (!settled || !self.outbid || self.dip.is_some()) {
                self.baselines.learn(keys, seconds, now);
            } else if baseline.is_some() && !settled && self.on_trial.len() < MAX_ON_TRIAL {
                self.on_trial.push((keys, seconds, now));
            }
            baseline.map_or(Reading::Unknown, |(baseline, _)| Reading::Against { baseline })
        } else {
            Reading::Cut
        };
        self.round.add(&Sample { seats, seconds, load, reserved: request.reserved, reading });
    }

    pub(super) fn leaping_since(&self) -> Option<f64> {
        self.leapt_from.map(|_| self.round.began)
    }

    pub(super) fn call_leap_off(&mut self, now: f64) {
        self.total = self.leapt_from.take().map_or(self.total, |from| from.total).clamp(self.min, self.max);
        self.pause_leaps(0.5, now);
        self.begin_round(now);
    }

    fn pause_leaps(&mut self, certainty: f64, now: f64) {
        self.next_leap = now + self.leap_pause * certainty;
        self.leap_pause = (self.leap_pause * (1.0 + 2.0 * certainty)).min(LEAP_PAUSE[1]);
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
        let round = &self.round;
        let waited = round.pool_bound || round.capped;
        let kept = if waited { self.total } else { self.total * DECAY.powf(now - round.began) };
        // A level's upper limit is a part of the total, so there the total has to scale and not the load.
        let load = if round.capped && !round.pool_bound { self.total } else { round.load() };
        // The reserves come on top of the total. One seat more than is earned evens out replicas over time.
        let reserved = round.reserved_load() - 1.0;
        let leapt_from = self.leapt_from.take();
        let Some(lateness) = round.lateness() else { return kept };
        // A quarter of a request beyond what is earned counts for most where few run, which evens out replicas.
        let margin = 1.0 + 0.25 * round.widest / round.load().max(round.widest);
        let (measured, lateness) = (lateness, lateness / margin);
        // If twice the load took no longer, nothing was held up, and any lateness is the baselines' mistake.
        let unmoved = !self.on_trial.is_empty() && leapt_from.is_some_and(|from| measured < UNMOVED * from.lateness);
        let leapt = leapt_from.is_some();
        if (unmoved || measured <= 1.0 && !leapt) && round.judged_share() > 0.5 {
            self.on_trial.iter().for_each(|&(keys, seconds, at)| self.baselines.learn(keys, seconds, at));
        }
        if lateness > 1.0 && !unmoved {
            if leapt {
                // A doubling that buys nothing is 1.5 times late. Less than that may have been noise.
                self.pause_leaps(((measured - 1.15) / 0.3).clamp(0.0, 1.0).powi(2).max(0.02), now);
            }
            let target = load / lateness - reserved;
            return kept.min((kept.min(2.0 * target) + target) / 2.0);
        }
        if leapt {
            self.leap_pause = LEAP_PAUSE[0];
        }
        // Narrow requests that are far within their time double the total by themselves. A second or third wide request
        // is always a leap, since only a leap is watched and can be called off.
        let wide = round.widest > f64::from(NARROW_SEATS);
        let stuck = load / lateness - load < round.widest;
        let worth_it = if wide { stuck || lateness < 0.9 } else { (0.5..0.9).contains(&lateness) };
        if waited && worth_it && now >= self.next_leap && round.judged_share() > 0.5 {
            self.leapt_from = Some(Foothold { total: kept, lateness: measured });
            return kept.max(2.0 * load - reserved);
        }
        // Only work that was seen to be on time earns more seats.
        let growth = lateness.recip().clamp(1.0, if wide { 1.5 } else { 2.0 });
        // From three wide requests up, one more is a small enough step to take without a leap.
        let one_more = wide && waited && load > 2.9 * round.widest && round.judged_share() > 0.5;
        let kept = if one_more { kept.max(load + round.widest - reserved) } else { kept };
        kept.max(load * (1.0 + (growth - 1.0) * round.judged_share()) - reserved)
    }

    fn consider_dip(&mut self, now: f64) {
        let round = &self.round;
        // Most of the load has no baseline and cannot get one as things stand, so we start over.
        let unknown = round.unknown_share();
        if unknown > 0.5 && unknown * round.load() > round.widest + CALM_LOAD && now >= self.next_restart {
            self.total = self.min;
            self.next_restart = now + RESTART_PAUSE;
        }
        if now < self.next_dip {
            return;
        }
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
