package controller

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"laneway/csi/internal/api"
)

const (
	sidecarPrefix = "csi.storage.k8s.io/"
	defaultBytes  = 1 << 30
	largestBlock  = 4096
)

// A parameter of a class stands for a field of the API, which checks its value.
type parameter struct {
	field string
	parse func(string) (any, error)
}

func asText(text string) (any, error)   { return text, nil }
func asNumber(text string) (any, error) { return strconv.Atoi(text) }
func asFlag(text string) (any, error)   { return strconv.ParseBool(strings.ToLower(text)) }

var (
	capParameters = map[string]parameter{
		"maxIops":      {"max_iops", asNumber},
		"maxBandwidth": {"max_bandwidth", asText},
	}
	classParameters = map[string]parameter{
		"pool":         {"pool", asText},
		"thin":         {"thin", asFlag},
		"blockSize":    {"block_size", asNumber},
		"tenant":       {"tenant", asText},
		"lane":         {"lane", asText},
		"weight":       {"weight", asNumber},
		"quota":        {"quota", asText},
		"maxIops":      capParameters["maxIops"],
		"maxBandwidth": capParameters["maxBandwidth"],
	}
)

func read(given map[string]string, known map[string]parameter) (api.Fields, error) {
	fields, names := api.Fields{}, slices.Sorted(maps.Keys(known))
	for key, text := range given {
		if strings.HasPrefix(key, sidecarPrefix) {
			continue
		}
		place := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, key) })
		if place < 0 {
			return nil, status.Errorf(codes.InvalidArgument, "%q is not among the parameters %v", key, names)
		}
		each := known[names[place]]
		if _, isGiven := fields[each.field]; isGiven {
			return nil, status.Errorf(codes.InvalidArgument, "%s is given twice", names[place])
		}
		value, err := each.parse(strings.TrimSpace(text))
		if err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "%s cannot be %q", names[place], text)
		}
		fields[each.field] = value
	}
	return fields, nil
}

// readCaps lifts a cap that is not given.
func readCaps(given map[string]string) (api.Fields, error) {
	caps, err := read(given, capParameters)
	return api.Fields{"max_iops": caps["max_iops"], "max_bandwidth": caps["max_bandwidth"]}, err
}

// class is what a StorageClass says.
type class struct {
	volume         api.Fields
	tenant         string     // or else the driver makes one,
	tenantSettings api.Fields // with these
}

func readClass(given map[string]string) (class, error) {
	fields, err := read(given, classParameters)
	if err != nil {
		return class{}, err
	}
	tenant, _ := fields["tenant"].(string)
	delete(fields, "tenant")
	settings := api.Fields{"lane": "throughput", "weight": 1, "quota": nil, "max_iops": nil, "max_bandwidth": nil}
	for key := range settings {
		if value, isGiven := fields[key]; isGiven {
			if tenant != "" {
				return class{}, status.Error(codes.InvalidArgument,
					"a class that names its tenant takes that tenant's lane, weight, quota and caps, and cannot set them")
			}
			settings[key] = value
			delete(fields, key)
		}
	}
	// For the plug-in on the target's own machine.
	settings["users"], settings["local"] = []int{0}, []string{"direct"}
	if _, isGiven := fields["thin"]; !isGiven {
		fields["thin"] = false // which a clone would take from its origin
	}
	return class{fields, tenant, settings}, nil
}

func isWithin(sizeBytes int64, wanted *csi.CapacityRange) bool {
	return sizeBytes >= wanted.GetRequiredBytes() && (wanted.GetLimitBytes() == 0 || sizeBytes <= wanted.GetLimitBytes())
}

// chooseSize gives the smallest that is whole blocks, and at least leastBytes.
func chooseSize(wanted *csi.CapacityRange, leastBytes int64) (int64, error) {
	required, limit := wanted.GetRequiredBytes(), wanted.GetLimitBytes()
	if required < 0 || limit < 0 {
		return 0, status.Error(codes.InvalidArgument, "a size is negative")
	}
	size := max(leastBytes, (required+largestBlock-1)&^(largestBlock-1))
	if size == 0 {
		size = defaultBytes
		if limit > 0 {
			size = min(size, limit&^(largestBlock-1))
		}
	}
	if size == 0 || !isWithin(size, wanted) {
		return 0, status.Errorf(codes.OutOfRange,
			"no size from %d to %d bytes is whole blocks of %d, and at least %d", required, limit, largestBlock, leastBytes)
	}
	return size, nil
}
