package fabrics

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// DiscoveryNQN is that of every discovery controller.
const DiscoveryNQN = "nqn.2014-08.org.nvmexpress.discovery"

const (
	adminIoctl     = 0xc0484e41 // NVME_IOCTL_ADMIN_CMD
	getLogPage     = 0x02
	discoveryPage  = 0x70
	recordBytes    = 1024 // of the header too
	recordsPerRead = 16
	maxRecords     = 1 << 16
	isSubsystem    = 2
)

// passthrough is the kernel's struct nvme_passthru_cmd.
type passthrough struct {
	opcode                   uint8
	_                        [23]byte
	address                  uint64
	_, dataBytes             uint32
	cdw10, _, cdw12, _, _, _ uint32
	_, _                     uint32
}

func readRecords(device *os.File, first, count int) ([]byte, error) {
	page := make([]byte, count*recordBytes)
	var pinner runtime.Pinner
	pinner.Pin(&page[0])
	defer pinner.Unpin()
	command := passthrough{
		opcode: getLogPage, address: uint64(uintptr(unsafe.Pointer(&page[0]))), dataBytes: uint32(len(page)),
		cdw10: discoveryPage | uint32(len(page)/4-1)<<16, cdw12: uint32(first * recordBytes),
	}
	status, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), adminIoctl, uintptr(unsafe.Pointer(&command)))
	if errno != 0 || status != 0 {
		return nil, fmt.Errorf("cannot read the discovery log: errno %d, status %#x", errno, status)
	}
	return page, nil
}

func text(field []byte) string { return strings.TrimRight(string(field), " \x00") }

// Discover gives the addresses of each subsystem that this host may use, as one target knows them.
// A log that changes meanwhile may lose a record, which the next call finds.
func (h Host) Discover(ctx context.Context, address netip.AddrPort) (map[string][]netip.AddrPort, error) {
	controller, err := h.create(ctx, DiscoveryNQN, address, "ctrl_loss_tmo=0,duplicate_connect")
	if err != nil {
		return nil, err
	}
	defer controller.Disconnect()
	device, err := os.Open("/dev/" + controller.Name)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	header, err := readRecords(device, 0, 1)
	if err != nil {
		return nil, err
	}
	paths, count := map[string][]netip.AddrPort{}, int(min(binary.LittleEndian.Uint64(header[8:]), maxRecords))
	for done := 0; done < count; done += recordsPerRead {
		records, err := readRecords(device, 1+done, min(count-done, recordsPerRead))
		if err != nil {
			return nil, err
		}
		for ; len(records) > 0; records = records[recordBytes:] {
			nqn := text(records[256:512])
			place, err := netip.ParseAddrPort(net.JoinHostPort(text(records[512:768]), text(records[32:64])))
			if err == nil && records[2] == isSubsystem {
				paths[nqn] = append(paths[nqn], place)
			}
		}
	}
	return paths, nil
}
