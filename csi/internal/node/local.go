package node

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// local makes block devices that skip the network, on the target's own machine.
type local struct {
	command []string // runs `laneway` outside the plug-in's container, as its servers must outlive that
	folder  string   // has a link to the device of each such volume
}

// run is never cut short, which would leave a device half made.
func (l local) run(arguments ...string) ([]byte, error) {
	if len(l.command) == 0 {
		return nil, errors.New("--laneway is not set")
	}
	var complaints bytes.Buffer
	command := exec.Command(l.command[0], slices.Concat(l.command[1:], arguments)...)
	command.Stderr = &complaints
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("laneway %s: %w: %s", arguments[0], err, strings.TrimSpace(complaints.String()))
	}
	return output, nil
}

func (l local) has(id string) bool {
	_, err := os.Stat(filepath.Join(l.folder, id))
	return err == nil
}

// attach returns no device, and no error, for a volume that has to come over TCP.
func (l local) attach(volume publication, hostNQN string) (string, error) {
	if len(l.command) == 0 {
		return "", nil
	}
	record, link := filepath.Join(l.folder, volume.id), "/dev/disk/by-id/laneway-"+volume.uuid
	if err := os.Symlink(link, record); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	address := url.URL{
		Scheme: "nvme+tcp", Host: volume.addresses[0].String(), Path: volume.nqn,
		RawQuery: url.Values{"path": {"direct"}, "hostnqn": {hostNQN}}.Encode(),
	}
	output, err := l.run("attach", "--json", address.String())
	if err != nil && !l.has(volume.id) {
		slog.Info("a volume comes over TCP", "volume", volume.id, "reason", err)
		return "", os.Remove(record)
	}
	var made struct{ Link, Device string }
	if err == nil && (json.Unmarshal(output, &made) != nil || made.Link != link) {
		err = fmt.Errorf("laneway attach did not make %s", link)
	}
	return made.Device, err
}

func (l local) detach(id string) error {
	record := filepath.Join(l.folder, id)
	link, err := os.Readlink(record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && l.has(id) {
		_, err = l.run("detach", link)
	}
	if err != nil {
		return err
	}
	return os.Remove(record)
}
