//! Chooses whom a waiting pod evicts.

use std::cmp::Reverse;
use std::collections::HashMap;

use gpushare_placement::{Occupant, Preemption, preempt};

use super::book::{Claim, Purpose};
use super::budgets::Budgets;
use super::holds::Holding;
use super::{Applicant, Ledger, PodRef, Tenant, demand};

impl Ledger {
    pub(super) fn least_harmful_hold(&self, uid: &str, nodes: &[String]) -> Option<Claim> {
        let lowest = *self.priorities.keys().next()?;
        let may = |it: &&Tenant| it.is_waiting() && it.may_preempt && it.priority > lowest;
        let pod = self.applicant(self.tenant(uid).filter(may)?).filter(|pod| !pod.is_barred)?;
        let budgets = self.budgets();
        let plans = nodes.iter().filter_map(|node| Some((node, self.plan(&pod, node, &budgets)?)));
        let (node, (plan, victims)) =
            plans.min_by_key(|&(node, (ref plan, _))| (plan.harm, node))?;
        let holding = Holding { victims, ..Holding::at(pod.priority) };
        let grant = pod.request.granted_on(plan.gpus);
        Some(Claim { node: node.clone(), grant, purpose: Purpose::Hold(holding) })
    }

    fn plan(
        &self,
        pod: &Applicant,
        node: &str,
        budgets: &Budgets,
    ) -> Option<(Preemption, Vec<PodRef>)> {
        self.books.get(node).filter(|book| book.unreadable.is_none())?;
        let (gpus, seats) = self.once_vacated(pod, node);
        let mut staying = Vec::from_iter(seats.iter().map(|&(tenant, _)| tenant));
        let seats: HashMap<_, _> =
            seats.into_iter().map(|(it, gpus)| (&it.pod.uid, gpus)).collect();
        staying.retain(|it| it.priority < pod.priority && !self.spared.contains_key(&it.pod.uid));
        budgets.keep_evictable(&mut staying);
        staying.sort_by_key(|tenant| Reverse(tenant.created));
        let occupant = |tenant: &&Tenant| {
            let granted = tenant.granted()?;
            Some(Occupant {
                gpus: seats[&tenant.pod.uid].clone(),
                memory: granted.held_memory(),
                compute: granted.grant.compute.request(),
                isolation: granted.grant.isolation(),
                priority: tenant.priority,
            })
        };
        let occupants = staying.iter().map(occupant).collect::<Option<Vec<_>>>()?;
        let plan = preempt(&demand(&pod.request), &gpus, &occupants)?;
        let victims = plan.victims.iter().map(|&victim| staying[victim]);
        let allowed = budgets.allow(victims.clone());
        let victims = victims.map(|victim| victim.pod.clone()).collect();
        allowed.then_some((plan, victims))
    }
}
