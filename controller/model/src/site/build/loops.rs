//! The site file's `cooling_loops`.

use super::Builder;
use crate::entity::{EntityKind, LoopId};
use crate::problem::KeyPath;
use crate::site::{Coolant, CoolingLoop, Medium, file};
use crate::units::Kelvin;

impl Builder {
    pub(super) fn add_loops(&mut self, loops: Vec<file::CoolingLoop>, at: &KeyPath) {
        let parents = loops.iter().map(|written| written.parent.clone()).collect();
        for (index, written) in loops.into_iter().enumerate() {
            let at = at.index(index);
            self.declare(&written.id.0, LoopId::new(index), &at);
            self.label([LoopId::new(index)], &written.labels, &at);
            self.check_range(&written.supply_temp, &at, "supply_temp");
            self.check_range(&written.return_temp, &at, "return_temp");
            self.check_range(&written.flow, &at, "flow");
            self.check_range(&written.dp, &at, "dp");
            let default_coolant = if written.medium == Medium::Air { Coolant::AIR } else { Coolant::WATER };
            let coolant = written.coolant.unwrap_or(default_coolant);
            if (coolant.density < 100.0) != (written.medium == Medium::Air) {
                self.refuse(
                    &at,
                    "coolant",
                    "coolant: does not suit the loop's `medium`; density is in kg/m3",
                );
            }
            if written.condenser && written.medium == Medium::Air {
                self.refuse(
                    &at,
                    "condenser",
                    "condenser: is for the water of a cooling tower, and this loop is air",
                );
            }
            self.site.cooling_loops.push(CoolingLoop {
                id: written.id.0,
                parent: None,
                children: Vec::new(),
                medium: written.medium,
                coolant,
                approach: written.approach.unwrap_or(Kelvin(if written.medium == Medium::Air {
                    8.0
                } else {
                    5.0
                })),
                supply_temp: written.supply_temp,
                return_temp: written.return_temp,
                flow: written.flow,
                dp: written.dp,
                capacity: written.capacity,
                partial: written.partial,
                is_condenser: written.condenser,
                racks: Vec::new(),
            });
        }
        for (index, parent) in self.tree(parents, EntityKind::CoolingLoop, at).into_iter().enumerate() {
            let Some(parent) = parent else { continue };
            if [index, parent].iter().any(|&each| self.site.cooling_loops[each].is_condenser) {
                let message = "parent: a `condenser` loop can neither have a parent nor be one, since a chiller lies between it and the other loops; remove this key";
                self.refuse(&at.index(index), "parent", message);
            }
            self.site.cooling_loops[index].parent = Some(LoopId::new(parent));
            self.site.cooling_loops[parent].children.push(LoopId::new(index));
        }
    }
}
