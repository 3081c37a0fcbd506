mod cooling;
mod placement;
mod power;
