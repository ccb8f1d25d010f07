//! The cgroups, or in a trace that has none the programs, that may have a quota over a subject.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::sched::causes::blockers::BlockerTable;

/// Each group is taken with its descendants.
pub(super) struct Groups<'a> {
    pub blockers: &'a BlockerTable<'a>,
    pub paths: Vec<&'a str>,
    /// For each entity, the index in `lineages` of the groups that it is in.
    over: Vec<u32>,
    lineages: Vec<Vec<usize>>,
}

impl<'a> Groups<'a> {
    /// The groups over the entities that `is_wanted`, but for those that are `is_free` of a quota.
    pub fn new(
        blockers: &'a BlockerTable<'a>,
        is_wanted: impl Fn(usize) -> bool,
        is_free: impl Fn(&str) -> bool,
    ) -> Self {
        // Entities with the same innermost scope have all in common.
        let (mut examples, mut known) = (Vec::new(), FxHashMap::default());
        let mut lineage = |entity: usize| {
            let index =
                *known.entry(blockers.quota_scopes(entity).next_back()).or_insert_with(|| {
                    examples.push((entity, false));
                    examples.len() - 1
                });
            examples[index].1 |= is_wanted(entity);
            index as u32
        };
        let over = (0..blockers.len()).map(&mut lineage).collect();
        let wanted = examples.iter().filter(|(_, is_wanted)| *is_wanted);
        let scopes = wanted.flat_map(|&(entity, _)| blockers.quota_scopes(entity));
        let mut indices: BTreeMap<_, _> =
            scopes.filter(|path| !is_free(path)).map(|path| (path, 0)).collect();
        indices.values_mut().enumerate().for_each(|(place, index)| *index = place);
        let lineage = |&(entity, _): &(usize, bool)| {
            blockers.quota_scopes(entity).filter_map(|path| indices.get(path).copied()).collect()
        };
        let lineages = examples.iter().map(lineage).collect();
        Self { blockers, paths: indices.into_keys().collect(), over, lineages }
    }

    /// The groups that `entity` is in.
    #[inline(always)]
    pub fn over(&self, entity: usize) -> &[usize] {
        &self.lineages[self.over[entity] as usize]
    }
}
