//! smoltcp's interfaces: one for packets whose next hop is known, and one that finds neighbours.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::ptr;

use smoltcp::iface::{self, PollResult, SocketSet};
use smoltcp::phy::{Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetAddress, HardwareAddress, IpAddress, IpCidr};

use crate::device::{Device, OutletHandle};
use crate::recovery::Recovery;

const NS_PER_US: u64 = 1000;

#[repr(C)]
pub struct Address([u8; 16]);

impl Address {
    pub fn get(&self) -> IpAddress {
        Ipv6Addr::from(self.0).to_canonical().into()
    }
}

#[repr(C)]
struct Prefix(Address, u32);

#[repr(C)]
pub struct Settings {
    seed: u64,
    mtu: u32,
    offloaded_bytes: u32,
    address_count: u32,
    gateway_count: u32,
    addresses: [Prefix; 8],
    gateways: [Address; 2],
    mac: [u8; 6],
}

pub struct Layer {
    pub interface: iface::Interface,
    capabilities: DeviceCapabilities,
}

impl Layer {
    fn new(settings: &Settings, hardware: HardwareAddress) -> Option<Layer> {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = settings.mtu as usize;
        capabilities.checksum.tcp = Checksum::None;
        if hardware == HardwareAddress::Ip {
            capabilities.medium = Medium::Ip;
            // Not for IPv6, where smoltcp 0.14 does not tell the device the size of a segment.
            capabilities.segmentation.tcpv4 = NonZeroUsize::new(settings.offloaded_bytes as usize);
        } else {
            capabilities.max_transmission_unit += ETHERNET_HEADER_LEN;
        }
        let mut config = iface::Config::new(hardware);
        config.random_seed = settings.seed;
        let mut device = Device {
            capabilities: &capabilities,
            packet: None,
            outlet: OutletHandle(ptr::null_mut()),
            recovery: None,
        };
        let mut interface = iface::Interface::new(config, &mut device, Instant::ZERO);
        let prefixes = &settings.addresses[..settings.address_count as usize];
        let subnets = prefixes.iter().map(|p| IpCidr::new(p.0.get(), p.1 as u8));
        interface.update_ip_addrs(|own| own.extend(subnets));
        for gateway in &settings.gateways[..settings.gateway_count as usize] {
            match gateway.get().into() {
                IpAddr::V4(gateway) => interface.routes_mut().add_default_ipv4_route(gateway),
                IpAddr::V6(gateway) => interface.routes_mut().add_default_ipv6_route(gateway),
            }
            .ok()?;
        }
        Some(Layer {
            interface,
            capabilities,
        })
    }

    pub fn mtu(&self) -> usize {
        self.capabilities.max_transmission_unit
    }

    pub fn receive(
        &mut self,
        set: &mut SocketSet,
        recovery: Option<&mut Recovery>,
        packet: &[u8],
        outlet: OutletHandle,
    ) {
        let mut device = Device {
            capabilities: &self.capabilities,
            packet: Some(packet),
            outlet,
            recovery,
        };
        self.interface
            .poll_ingress_single(now(outlet), &mut device, set);
    }

    /// At most one packet. False if there was none, or no room for it.
    pub fn send(
        &mut self,
        set: &mut SocketSet,
        recovery: Option<&mut Recovery>,
        outlet: OutletHandle,
    ) -> bool {
        let mut device = Device {
            capabilities: &self.capabilities,
            packet: None,
            outlet,
            recovery,
        };
        // Asking first, because smoltcp forgets a fast retransmission that finds no room.
        outlet.take().is_some()
            && self.interface.poll_egress(now(outlet), &mut device, set) != PollResult::None
    }

    pub fn due_ns(&mut self, set: &SocketSet, outlet: OutletHandle) -> u64 {
        let due = self.interface.poll_at(now(outlet), set);
        due.map_or(u64::MAX, |at| at.total_micros() as u64 * NS_PER_US)
    }
}

fn now(outlet: OutletHandle) -> Instant {
    Instant::from_micros((outlet.now_ns() / NS_PER_US) as i64)
}

pub struct Interface {
    pub ip: Layer,
    link: Layer,
}

impl Interface {
    pub fn new(settings: &Settings) -> Option<Interface> {
        Some(Interface {
            ip: Layer::new(settings, HardwareAddress::Ip)?,
            link: Layer::new(settings, EthernetAddress(settings.mac).into())?,
        })
    }

    pub fn layer_for(&mut self, outlet: OutletHandle) -> &mut Layer {
        if outlet.is_on_link() {
            &mut self.link
        } else {
            &mut self.ip
        }
    }
}
