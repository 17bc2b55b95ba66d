// Package fabrics drives Linux's NVMe/TCP host. It does without nvme-cli, whose arguments would
// show the key to every process.
package fabrics

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	controlDevice  = "/dev/nvme-fabrics"
	controllerRoot = "/sys/class/nvme"
	probePatience  = 2 * time.Second
)

var (
	nqnForm      = regexp.MustCompile(`^nqn\.[\w.:+@-]{1,219}$`)
	addressForm  = regexp.MustCompile(`traddr=([^,]+),trsvcid=(\d+)`)
	instanceForm = regexp.MustCompile(`^instance=(\d+)`)
	diskForm     = regexp.MustCompile(`^nvme\d+n\d+$`)
)

// Host is who this machine is to the target.
type Host struct{ NQN, ID, Key string }

// Controller is one path to a subsystem.
type Controller struct {
	Name, NQN          string
	Address            netip.AddrPort
	IsLive, ReportsANA bool
}

// attribute is empty if its device has gone meanwhile.
func attribute(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(data))
}

// HasMultipath says whether the kernel makes one disk of several paths.
func HasMultipath() bool { return attribute("/sys/module/nvme_core/parameters/multipath") == "Y" }

// Controllers lists this host's own.
func (h Host) Controllers() (own []Controller) {
	folders, _ := filepath.Glob(controllerRoot + "/nvme*")
	for _, folder := range folders {
		place := addressForm.FindStringSubmatch(attribute(folder, "address"))
		if place != nil && attribute(folder, "hostnqn") == h.NQN {
			address, _ := netip.ParseAddrPort(net.JoinHostPort(place[1], place[2]))
			states, _ := filepath.Glob(folder + "/nvme*/ana_state")
			own = append(own, Controller{
				filepath.Base(folder), attribute(folder, "subsysnqn"), address,
				attribute(folder, "state") == "live", len(states) > 0,
			})
		}
	}
	return own
}

// Disconnect returns once the controller has gone.
func (c Controller) Disconnect() error {
	err := os.WriteFile(filepath.Join(controllerRoot, c.Name, "delete_controller"), []byte("1"), 0)
	if _, missing := os.Stat(filepath.Join(controllerRoot, c.Name)); errors.Is(missing, fs.ErrNotExist) {
		return nil
	}
	return err
}

// probe is needed because the kernel makes one connection at a time, and waits minutes for each.
func probe(ctx context.Context, address netip.AddrPort) error {
	connection, err := (&net.Dialer{Timeout: probePatience}).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return err
	}
	return connection.Close()
}

func (h Host) create(ctx context.Context, nqn string, address netip.AddrPort, more string) (Controller, error) {
	if !nqnForm.MatchString(nqn) || address.Addr().Zone() != "" {
		return Controller{}, fmt.Errorf("%q at %q is no subsystem to connect to", nqn, address)
	}
	control, err := os.OpenFile(controlDevice, os.O_RDWR, 0)
	if err != nil {
		return Controller{}, fmt.Errorf("%w; load the kernel's nvme-tcp module", err)
	}
	defer control.Close()
	if err := probe(ctx, address); err != nil {
		return Controller{}, err
	}
	_, err = fmt.Fprintf(control, "transport=tcp,traddr=%s,trsvcid=%d,nqn=%s,hostnqn=%s,hostid=%s,dhchap_secret=%s,%s",
		address.Addr(), address.Port(), nqn, h.NQN, h.ID, h.Key, more)
	if err != nil {
		return Controller{}, fmt.Errorf("cannot connect to %s: %w; the kernel's log and `laneway status` say why", address, errors.Unwrap(err))
	}
	answer := make([]byte, 64)
	count, err := control.Read(answer)
	instance := instanceForm.FindSubmatch(answer[:count])
	if instance == nil {
		return Controller{}, errors.Join(errors.New("the kernel did not name the new controller"), err)
	}
	return Controller{Name: "nvme" + string(instance[1])}, nil
}

// Connect adds the paths to a subsystem that are missing. It fails only if none is there afterwards.
// I/O waits for a target that is away, however long that takes, and never fails for it.
func (h Host) Connect(ctx context.Context, nqn string, addresses []netip.AddrPort) error {
	var present []netip.AddrPort
	for _, each := range h.Controllers() {
		if each.NQN == nqn {
			present = append(present, each.Address)
		}
	}
	failures := []error{errors.New("no path leads to the volume")}
	for _, address := range addresses {
		if slices.Contains(present, address) || (len(present) > 0 && !HasMultipath()) {
			continue
		}
		if _, err := h.create(ctx, nqn, address, "reconnect_delay=1,ctrl_loss_tmo=-1"); err != nil {
			failures = append(failures, err)
		} else {
			present = append(present, address)
		}
	}
	if len(present) == 0 {
		return errors.Join(failures...)
	}
	return nil
}

// Disk is the path of the device that has this UUID, or empty.
func Disk(uuid string) string {
	folders, _ := filepath.Glob("/sys/block/nvme*")
	for _, folder := range folders {
		if name := filepath.Base(folder); diskForm.MatchString(name) && attribute(folder, "wwid") == "uuid."+uuid {
			return "/dev/" + name
		}
	}
	return ""
}
