mod borrowing;
mod model;
mod plans;
mod random;
mod rig;
