//! How the timeline's slices are shared out.
//!
//! Time is cut into zones at the edges of the stalls' surroundings. Each CPU gets an allowance of
//! slices in each zone, which is larger near a stall.

use tracemill_model::filter::Window;

use crate::sched::causes::breakdown::LongWait;

pub const MAX_SLICES: usize = 140_000;

pub struct Zones {
    window: Window,
    /// Each stall's surroundings, and the CPU that it spent longest on.
    foci: Vec<(Window, Option<u32>)>,
    /// The start of each zone.
    pub edges: Vec<u64>,
}

impl Zones {
    pub fn new(window: Window, stalls: &[LongWait], queuings: &[Vec<(u32, Window)>]) -> Self {
        let focus = |(stall, queuings): (&LongWait, &Vec<(u32, Window)>)| {
            let longest =
                queuings.iter().max_by_key(|(_, span)| span.to_ns.saturating_sub(span.from_ns));
            let start_ns = stall.start_ns.max(window.from_ns);
            let from_ns = start_ns.saturating_sub(stall.length_ns).max(window.from_ns);
            let to_ns = start_ns.saturating_add(stall.length_ns.saturating_mul(2));
            (Window { from_ns, to_ns: to_ns.min(window.to_ns) }, longest.map(|&(cpu, _)| cpu))
        };
        let foci: Vec<_> = stalls.iter().zip(queuings).map(focus).collect();
        let edges = foci.iter().flat_map(|(focus, _)| [focus.from_ns, focus.to_ns]);
        let mut edges: Vec<_> = edges.chain([window.from_ns]).collect();
        edges.sort_unstable();
        edges.dedup();
        Self { window, foci, edges }
    }

    /// The zone of `time_ns`, which is not before `zone`.
    #[inline(always)]
    pub fn at(&self, time_ns: u64, zone: usize) -> usize {
        zone + self.edges[zone + 1..].iter().take_while(|&&edge| edge <= time_ns).count()
    }

    pub fn is_near_stall(&self, span: Window) -> bool {
        self.foci.iter().any(|(focus, _)| focus.overlap(span.from_ns, span.to_ns) > 0)
    }

    /// Below what length the `runs` of a CPU in a zone must be summed up. A third of the slices go
    /// to the whole, a third to the stalls' surroundings, and a third to the stalls' own CPUs.
    pub fn grain_ns(&self, zone: usize, runs: usize, cpu: u32, cpus: usize) -> u64 {
        let from_ns = self.edges[zone];
        let to_ns = self.edges.get(zone + 1).copied().unwrap_or(self.window.to_ns);
        let part =
            |of: &Window| of.overlap(from_ns, to_ns) as f64 / (of.to_ns - of.from_ns).max(1) as f64;
        let each = 1.0 / cpus as f64;
        let near = self.foci.iter().map(|(focus, own)| {
            part(focus) * (each + f64::from(*own == Some(cpu))) / self.foci.len() as f64
        });
        let allowance = MAX_SLICES as f64 / 3.0 * (part(&self.window) * each + near.sum::<f64>());
        // Each grain's length can end two slices: some short runs, and then a long one.
        if runs as f64 <= allowance {
            0
        } else {
            (2.0 * (to_ns - from_ns) as f64 / allowance) as u64
        }
    }
}
