//! Groups neighbouring registers into single requests.

use super::{RegisterPoint, Table, Unit};

/// Points that are read together, in order of address. Never empty.
#[derive(Clone, Debug)]
pub(super) struct Block {
    pub table: Table,
    pub start: u16,
    pub count: u16,
    pub points: Vec<RegisterPoint>,
}

impl Block {
    fn of(point: RegisterPoint) -> Self {
        Self {
            table: point.table,
            start: point.address,
            count: point.encoding.r#type.registers(),
            points: vec![point],
        }
    }

    fn count_with(&self, point: &RegisterPoint) -> u32 {
        (point.end() - u32::from(self.start)).max(self.count.into())
    }

    fn extend(mut self, point: RegisterPoint) -> Self {
        self.count = self.count_with(&point) as u16;
        self.points.push(point);
        self
    }

    /// Splits a block that the device refused in two. Repeated splitting isolates the address at fault.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let (low, high) = self.points.split_at(self.points.len() / 2);
        let join = |points: &[RegisterPoint]| {
            Some(points.iter().skip(1).cloned().fold(Self::of(points.first()?.clone()), Self::extend))
        };
        Some([join(low)?, join(high)?])
    }
}

pub(super) fn plan(unit: &Unit) -> Vec<Block> {
    let mut points = unit.points.clone();
    points.sort_by_key(|point| (point.table, point.address));
    let mut blocks: Vec<Block> = Vec::new();
    for point in points {
        let neighbour = blocks.pop_if(|block| {
            let reach = u32::from(block.start) + u32::from(block.count) + u32::from(unit.max_gap);
            block.table == point.table
                && u32::from(point.address) <= reach
                && block.count_with(&point) <= unit.max_registers.into()
        });
        blocks.push(match neighbour {
            Some(block) => block.extend(point),
            None => Block::of(point),
        });
    }
    blocks
}
