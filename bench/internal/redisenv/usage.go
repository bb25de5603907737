package redisenv

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Usage is the work that the server did for all its clients. miniredis reports
// Commands only.
type Usage struct {
	Elapsed    time.Duration
	Commands   float64 // Commands includes the commands inside scripts.
	Scripts    float64 // Scripts counts the runs of scripts.
	ScriptTime time.Duration
	CPU        time.Duration // CPU is user plus system time, so it includes networking.
	Memory     float64       // Memory is the growth in bytes.
}

// During returns what the server did while work ran.
func (r *Redis) During(ctx context.Context, work func() error) (Usage, error) {
	before, err := r.usage(ctx)
	if err != nil {
		return Usage{}, err
	}
	start := time.Now()
	if err := work(); err != nil {
		return Usage{}, err
	}
	elapsed := time.Since(start)
	after, err := r.usage(ctx)
	return Usage{
		Elapsed:    elapsed,
		Commands:   after.Commands - before.Commands - 1, // Leave out the first INFO.
		Scripts:    after.Scripts - before.Scripts,
		ScriptTime: after.ScriptTime - before.ScriptTime,
		CPU:        after.CPU - before.CPU,
		Memory:     after.Memory - before.Memory,
	}, err
}

func (r *Redis) usage(ctx context.Context) (Usage, error) {
	var sections []string
	if r.major > 0 {
		sections = []string{"all"}
	}
	info, err := r.info(ctx, sections...)
	if err != nil {
		return Usage{}, fmt.Errorf("reading Redis's counters: %w", err)
	}
	number := func(field string) float64 {
		n, _ := strconv.ParseFloat(info[field], 64)
		return n
	}
	u := Usage{
		Commands: number("total_commands_processed"),
		CPU:      time.Duration((number("used_cpu_sys") + number("used_cpu_user")) * float64(time.Second)),
		Memory:   number("used_memory"),
	}
	for _, command := range []string{"eval", "evalsha"} {
		var calls, micros int64
		// The field is absent until the command has run.
		_, _ = fmt.Sscanf(info["cmdstat_"+command], "calls=%d,usec=%d", &calls, &micros)
		u.Scripts += float64(calls)
		u.ScriptTime += time.Duration(micros) * time.Microsecond
	}
	return u, nil
}

func (r *Redis) info(ctx context.Context, sections ...string) (map[string]string, error) {
	text, err := r.Admin.Info(ctx, sections...).Result()
	fields := make(map[string]string)
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return fields, err
}
