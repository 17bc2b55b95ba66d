//! Turns each of the protocol's requests into a call of protocol.h.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};

use vhost::VhostUserMemoryRegionBase;
use vhost::vhost_user::message::*;
use vhost::vhost_user::{Error, GpuBackend, Result, VhostUserBackendReqHandlerMut};

use crate::ffi::{Calls, Guest, JournalShape, MemoryChange, Region, RingSetting};

pub struct Handler {
    pub calls: &'static Calls,
    pub guest: Guest,
}

/// The C has noted the reason.
fn accepted(is_accepted: bool) -> Result<()> {
    is_accepted.then_some(()).ok_or(Error::InvalidParam)
}

fn unsupported<T>() -> Result<T> {
    Err(Error::InvalidOperation("laneway has no such request"))
}

fn region_of(region: &VhostUserMemoryRegion, file: Option<&File>) -> Region {
    Region {
        guest_address: region.guest_phys_addr,
        bytes: region.memory_size,
        frontend_address: region.user_addr,
        offset: region.mmap_offset,
        fd: file.map_or(-1, File::as_raw_fd),
    }
}

fn shape_of(inflight: &VhostUserInflight) -> JournalShape {
    JournalShape {
        offset: inflight.mmap_offset,
        bytes: inflight.mmap_size,
        queue_count: inflight.num_queues,
        queue_size: inflight.queue_size,
    }
}

impl Handler {
    fn change_memory(&self, change: MemoryChange, regions: &[Region]) -> Result<()> {
        accepted((self.calls.change_memory)(
            self.guest,
            change,
            regions.as_ptr(),
            regions.len(),
        ))
    }

    fn set_ring(&self, index: u32, setting: RingSetting, values: &[u64]) -> Result<()> {
        accepted((self.calls.set_ring)(
            self.guest,
            index,
            setting,
            values.as_ptr(),
        ))
    }

    fn set_ring_fd(&self, index: u8, setting: RingSetting, file: Option<File>) -> Result<()> {
        let fd = file.as_ref().map_or(-1, File::as_raw_fd);
        self.set_ring(index.into(), setting, &[fd as u64])
    }
}

impl VhostUserBackendReqHandlerMut for Handler {
    fn set_owner(&mut self) -> Result<()> {
        Ok(())
    }

    fn reset_owner(&mut self) -> Result<()> {
        Ok(())
    }

    fn get_features(&mut self) -> Result<u64> {
        Ok((self.calls.features)(self.guest) | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits())
    }

    fn set_features(&mut self, features: u64) -> Result<()> {
        let of_device = features & !VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits();
        accepted((self.calls.set_features)(self.guest, of_device))
    }

    fn get_protocol_features(&mut self) -> Result<VhostUserProtocolFeatures> {
        Ok(VhostUserProtocolFeatures::MQ
            | VhostUserProtocolFeatures::CONFIG
            | VhostUserProtocolFeatures::BACKEND_REQ
            | VhostUserProtocolFeatures::INFLIGHT_SHMFD
            | VhostUserProtocolFeatures::CONFIGURE_MEM_SLOTS)
    }

    fn set_protocol_features(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn get_queue_num(&mut self) -> Result<u64> {
        Ok((self.calls.queue_count)(self.guest).into())
    }

    fn get_config(&mut self, offset: u32, size: u32, _: VhostUserConfigFlags) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        (self.calls.read_config)(self.guest, offset, bytes.as_mut_ptr(), size);
        Ok(bytes)
    }

    /// None of the fields that are offered can be written.
    fn set_config(&mut self, _: u32, _: &[u8], _: VhostUserConfigFlags) -> Result<()> {
        Ok(())
    }

    fn get_max_mem_slots(&mut self) -> Result<u64> {
        Ok(self.calls.memory_slot_count.into())
    }

    fn set_mem_table(
        &mut self,
        regions: &[VhostUserMemoryRegion],
        files: Vec<File>,
        _: Option<bool>,
    ) -> Result<Option<Vec<VhostUserMemoryRegionBase>>> {
        let pairs = regions.iter().zip(&files);
        let regions: Vec<_> = pairs
            .map(|(each, file)| region_of(each, Some(file)))
            .collect();
        self.change_memory(MemoryChange::Replace, &regions)
            .map(|()| None)
    }

    fn add_mem_region(
        &mut self,
        region: &VhostUserSingleMemoryRegion,
        file: File,
        _: Option<bool>,
    ) -> Result<Option<VhostUserMemoryRegionBase>> {
        self.change_memory(MemoryChange::Add, &[region_of(region, Some(&file))])
            .map(|()| None)
    }

    fn remove_mem_region(&mut self, region: &VhostUserSingleMemoryRegion) -> Result<()> {
        self.change_memory(MemoryChange::Remove, &[region_of(region, None)])
    }

    fn set_vring_num(&mut self, index: u32, size: u32) -> Result<()> {
        self.set_ring(index, RingSetting::Size, &[size.into()])
    }

    fn set_vring_addr(
        &mut self,
        index: u32,
        _: VhostUserVringAddrFlags,
        descriptors: u64,
        used: u64,
        available: u64,
        _: u64,
    ) -> Result<()> {
        self.set_ring(
            index,
            RingSetting::Addresses,
            &[descriptors, available, used],
        )
    }

    fn set_vring_base(&mut self, index: u32, base: u32) -> Result<()> {
        self.set_ring(index, RingSetting::Base, &[base.into()])
    }

    fn get_vring_base(&mut self, index: u32) -> Result<VhostUserVringState> {
        let mut base = 0;
        accepted((self.calls.stop_ring)(self.guest, index, &mut base))?;
        Ok(VhostUserVringState::new(index, base))
    }

    fn set_vring_kick(&mut self, index: u8, file: Option<File>) -> Result<()> {
        self.set_ring_fd(index, RingSetting::Kick, file)
    }

    fn set_vring_call(&mut self, index: u8, file: Option<File>) -> Result<()> {
        self.set_ring_fd(index, RingSetting::Call, file)
    }

    fn set_vring_err(&mut self, _: u8, _: Option<File>) -> Result<()> {
        Ok(())
    }

    fn set_vring_enable(&mut self, index: u32, is_enabled: bool) -> Result<()> {
        self.set_ring(index, RingSetting::Enabled, &[is_enabled.into()])
    }

    fn get_inflight_fd(&mut self, asked: &VhostUserInflight) -> Result<(VhostUserInflight, File)> {
        let mut shape = shape_of(asked);
        let fd = (self.calls.make_journal)(self.guest, &mut shape);
        accepted(fd >= 0)?;
        let made = VhostUserInflight::new(
            shape.bytes,
            shape.offset,
            shape.queue_count,
            shape.queue_size,
        );
        // SAFETY: the descriptor is new, and the C has given it up.
        Ok((made, unsafe { File::from_raw_fd(fd) }))
    }

    fn set_inflight_fd(&mut self, inflight: &VhostUserInflight, file: File) -> Result<()> {
        accepted((self.calls.set_journal)(
            self.guest,
            &shape_of(inflight),
            file.as_raw_fd(),
        ))
    }

    fn reset_device(&mut self) -> Result<()> {
        unsupported()
    }

    fn set_gpu_socket(&mut self, _: GpuBackend) -> Result<()> {
        unsupported()
    }

    fn get_shared_object(&mut self, _: VhostUserSharedMsg) -> Result<File> {
        unsupported()
    }

    fn set_device_state_fd(
        &mut self,
        _: VhostTransferStateDirection,
        _: VhostTransferStatePhase,
        _: File,
    ) -> Result<Option<File>> {
        unsupported()
    }

    fn check_device_state(&mut self) -> Result<()> {
        unsupported()
    }

    fn get_shmem_config(&mut self) -> Result<VhostUserShMemConfig> {
        unsupported()
    }

    fn set_log_base(&mut self, _: &VhostUserLog, _: File) -> Result<()> {
        unsupported()
    }
}
