//! Values that flow between a function's registers, in no order. Compilers give nearly every result
//! a register of its own, so little is lost by that. A value can only grow, and only so often, so
//! solving takes linear time.

use crate::value::{Value, Way};

pub type Node = usize;

#[derive(Default)]
pub struct Flow {
    values: Vec<Value>,
    edges: Vec<Edge>,
    is_given: Vec<bool>,
}

struct Edge {
    from: Node,
    to: Node,
    way: Way,
    /// The other term of a sum.
    beside: Option<Node>,
}

impl Flow {
    pub fn node(&mut self) -> Node {
        self.values.push(Value::default());
        self.is_given.push(false);
        self.values.len() - 1
    }

    pub fn constant(&mut self, value: Value) -> Node {
        let node = self.node();
        self.give(node, value);
        node
    }

    pub fn give(&mut self, to: Node, value: Value) {
        self.values[to] = self.values[to].or(value);
        self.is_given[to] = true;
    }

    /// For a node that nothing has been given or passed to.
    pub fn give_if_unset(&mut self, to: Node, value: Value) {
        if !self.is_given[to] {
            self.give(to, value);
        }
    }

    pub fn pass(&mut self, from: Node, to: Node, way: Way) {
        self.edges.push(Edge { from, to, way, beside: None });
        self.is_given[to] = true;
    }

    pub fn add(&mut self, [one, other]: [Node; 2], to: Node) {
        for (from, beside) in [(one, other), (other, one)] {
            self.edges.push(Edge { from, to, way: Way::Term, beside: Some(beside) });
        }
        self.is_given[to] = true;
    }

    /// By node.
    pub fn solve(self) -> Vec<Value> {
        let Self { mut values, mut edges, .. } = self;
        edges.sort_unstable_by_key(|edge| edge.from);
        let mut changed = Vec::from_iter((0..values.len()).rev());
        while let Some(node) = changed.pop() {
            let leaving = &edges[edges.partition_point(|edge| edge.from < node)..];
            for &Edge { to, way, beside, .. } in leaving.iter().take_while(|it| it.from == node) {
                let mut value = values[to].or(values[node].entering(way));
                value.is_loose |=
                    values[node].is_loose && beside.is_some_and(|it| values[it].is_loose);
                if std::mem::replace(&mut values[to], value) != value {
                    changed.push(to);
                }
            }
        }
        values
    }
}
