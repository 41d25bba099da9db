package hal

import (
	"maps"
	"strings"
	"testing"
	"testing/fstest"
)

// sysfs builds a tree from lines of "folder file=text file=text". A ~ stands for a space.
func sysfs(layout string) fstest.MapFS {
	folders := strings.NewReplacer("zone", "sys/class/thermal/thermal_zone", "hwmon", "sys/class/hwmon/hwmon", "tree", deviceTree[:len(deviceTree)-1], "dmi", "sys/class/dmi/id")
	root := fstest.MapFS{}
	for line := range strings.Lines(strings.TrimSpace(layout)) {
		fields := strings.Fields(line)
		for _, field := range fields[1:] {
			name, text, _ := strings.Cut(field, "=")
			root[folders.Replace(fields[0])+"/"+name] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(text, "~", " ") + "\n")}
		}
	}
	return root
}

const (
	pi5 = `tree model=Raspberry~Pi~5~Model~B~Rev~1.0
		zone0 type=cpu-thermal temp=61150 trip_point_0_type=critical trip_point_0_temp=110000 trip_point_1_type=active trip_point_1_temp=50000
		zone0 cdev0/type=pwm-fan cdev0/cur_state=2 cdev0_trip_point=1
		hwmon1 name=rp1_adc temp1_input=90000
		hwmon3 name=rpi_volt in0_lcrit_alarm=0`
	orin = `tree model=NVIDIA~Jetson~Orin~Nano~Developer~Kit
		zone0 type=cpu-thermal temp=75031 trip_point_0_type=passive trip_point_0_temp=99000 trip_point_1_type=critical trip_point_1_temp=104500
		zone0 trip_point_2_type=passive trip_point_2_temp=70000 cdev0/type=hot-surface-alert cdev0/cur_state=1 cdev0_trip_point=2
		zone0 cdev1/type=cpufreq-cpu0 cdev1/cur_state=0 cdev1_trip_point=0
		zone1 type=gpu-thermal temp=80000
		zone5 type=soc0-thermal temp=-256000
		zone6 type=soc1-thermal`
	nano = `zone0 type=AO-therm temp=52000
		zone1 type=CPU-therm temp=44500 trip_point_0_type=critical trip_point_0_temp=102000 trip_point_2_type=passive trip_point_2_temp=97000
		zone1 cdev0/type=cpu-balanced cdev0/cur_state=0 cdev0_trip_point=2
		zone4 type=PMIC-Die temp=100000`
	intel = `zone0 type=acpitz temp=27800 trip_point_0_type=critical trip_point_0_temp=119000
		zone1 type=x86_pkg_temp temp=72000 trip_point_0_type=passive trip_point_0_temp=0
		zone2 type=iwlwifi_1 temp=90000
		hwmon2 name=coretemp temp1_input=71000 temp1_crit=105000`
)

func TestHeatOfRealLayouts(t *testing.T) {
	for name, c := range map[string]struct {
		layout, change string
		want           Heat
	}{
		"a Pi's fan is no throttle":    {pi5, "", Heat{Celsius: 61.2, Limit: 80}},
		"a hot Pi":                     {pi5, "zone0 temp=81000", Heat{Celsius: 81, Limit: 80, Throttled: true}},
		"a Pi's weak supply":           {pi5, "hwmon3 in0_lcrit_alarm=1", Heat{Celsius: 61.2, Limit: 80, Throttled: true, UnderVoltage: true}},
		"a Pi in winter":               {pi5, "zone0 temp=-5300", Heat{Celsius: -5.3, Limit: 80}},
		"an Orin's hot case":           {orin, "", Heat{Celsius: 75, Limit: 99}},
		"an Orin that is slowed":       {orin, "zone0 cdev1/cur_state=3", Heat{Celsius: 75, Limit: 99, Throttled: true}},
		"a Nano's power chip":          {nano, "", Heat{Celsius: 44.5, Limit: 97}},
		"Intel":                        {intel, "", Heat{Celsius: 71, Limit: 105}},
		"AMD states no limit":          {"hwmon0 name=k10temp temp1_input=88250 temp1_max=70000", "", Heat{Celsius: 88.3}},
		"only a shutdown point":        {"zone0 type=acpitz temp=50000 trip_point_0_type=critical trip_point_0_temp=100000", "", Heat{Celsius: 50, Limit: 90}},
		"the nearest to its own limit": {nano, "hwmon0 name=coretemp temp1_input=40000 temp1_crit=60000", Heat{Celsius: 40, Limit: 60}},
	} {
		root := sysfs(c.layout)
		maps.Copy(root, sysfs(c.change))
		if got, ok := findSensors(root).Read(); !ok || got != c.want {
			t.Errorf("%s: %+v, %v, want %+v", name, got, ok, c.want)
		}
	}
}

func TestNoHeatWithoutASensor(t *testing.T) {
	if findSensors(sysfs("zone0 type=iwlwifi_1 temp=40000")).Present() {
		t.Error("a radio counts as the processor")
	}
	if h, ok := findSensors(sysfs("zone0 type=cpu-thermal temp=-256000")).Read(); ok || h.Throttled {
		t.Errorf("a placeholder reads as %+v", h)
	}
}

func TestBoard(t *testing.T) {
	for layout, want := range map[string]string{
		"tree model=Raspberry~Pi~4~Model~B\x00":                                 "Raspberry Pi 4 Model B",
		"dmi sys_vendor=Intel product_name=NUC11":                               "Intel NUC11",
		"dmi sys_vendor=HP product_name=HP~t630":                                "HP t630",
		"dmi product_name=Default~string board_vendor=ASRock board_name=N100DC": "ASRock N100DC",
		"": "",
	} {
		if got := readBoard(sysfs(layout)); got != want {
			t.Errorf("%q: %q, want %q", layout, got, want)
		}
	}
}

func TestCouldRun64(t *testing.T) {
	if !couldRun64("arm", "aarch64") || !couldRun64("arm", "armv8l") || couldRun64("arm", "armv7l") || couldRun64("arm64", "aarch64") {
		t.Error("only the 32-bit build on a 64-bit kernel could")
	}
}

func TestAddressesOfA32BitProcess(t *testing.T) {
	root := fstest.MapFS{"proc/self/maps": {Data: []byte(`00010000-01010000 r-xp 00000000 b3:02 1234 /usr/bin/pipit
02000000-02400000 rw-p 00000000 00:00 0
02400000-22000000 ---p 00000000 00:00 0
62000000-82000000 rw-p 00000000 00:00 0
befdf000-bf000000 rw-p 00000000 00:00 0 [stack]
ffff0000-ffff1000 r-xp 00000000 00:00 0 [vectors]
`)}}
	if total, gap := readAddresses(root); total != (3056-16-508)<<20 || gap != 1<<30 {
		t.Errorf("%d MiB in all, and %d in one piece", total>>20, gap>>20)
	}
}
