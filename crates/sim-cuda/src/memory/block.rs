use std::sync::Arc;

use gpushare_cuda_abi::driver::*;
use gpushare_sim::Seat;

use super::{Access, PAGE, Pages, Reservation, View};
use crate::errors::Result;

/// Some of a device's memory, counted against it until dropped.
pub struct Charge {
    seat: &'static Seat,
    bytes: u64,
}

/// Addresses with bytes behind them.
pub struct Block {
    view: View,
    _reservation: Option<Reservation>,
    _charge: Option<Charge>,
}

impl Charge {
    pub fn new(seat: &'static Seat, bytes: u64) -> Result<Self> {
        let mut charge = Self { seat, bytes: 0 };
        charge.resize(bytes).map(|()| charge)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn resize(&mut self, bytes: u64) -> Result {
        if bytes > self.bytes {
            self.seat.take_memory(bytes - self.bytes).map_err(|_| CUDA_ERROR_OUT_OF_MEMORY)?;
        } else if bytes < self.bytes {
            self.seat.give_back_memory(self.bytes - bytes);
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.seat.give_back_memory(self.bytes);
    }
}

impl Block {
    /// Only `device` can touch it.
    pub fn on_device(device: CUdevice, size: u64, charge: Option<Charge>) -> Result<Self> {
        let (reservation, pages) = (Reservation::new(size, PAGE, 0)?, Arc::new(Pages::new(size)?));
        let view = View::new(reservation.address, size, pages, 0, Access::only(device));
        Ok(Self { view, _reservation: Some(reservation), _charge: charge })
    }

    /// The host and all devices reach it at one address.
    pub fn on_host(pages: Pages, size: u64) -> Self {
        let view = View::new(pages.address(), size, Arc::new(pages), 0, Access::ALL);
        Self { view, _reservation: None, _charge: None }
    }

    pub fn address(&self) -> u64 {
        self.view.address
    }

    pub fn grant(&self, device: CUdevice, flags: u32) {
        self.view.change_access(|access| access.with(device, flags));
    }
}
