package redisson

import (
	"time"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/lock"
)

// This file reads the settings that go to Corral itself, not to go-redis.

func readCodec(v *value) codec.Codec {
	standard := codec.Snappy(codec.Msgpack())
	if !v.isSet() {
		return standard
	}
	defer v.warnOfRest(nil)
	switch v.class() {
	case "SnappyCodec", "SnappyCodecV2":
	case "MsgPackJacksonCodec":
		return codec.Msgpack()
	case "JsonJacksonCodec", "TypedJsonJacksonCodec", "JsonJackson3Codec", "TypedJsonJackson3Codec":
		return codec.JSON()
	case "StringCodec", "ByteArrayCodec":
		return codec.Raw()
	default:
		v.warn("Go has no such codec; Snappy over MessagePack is used")
	}
	return standard
}

func readLockOptions(top *value, timeout time.Duration) lock.Options {
	opts := lock.Options{
		Lease:       top.get("lockWatchdogTimeout").timeout(30 * time.Second),
		Timeout:     timeout,
		ReplicaWait: top.get("slavesSyncTimeout").timeout(time.Second),
	}
	if !top.get("checkLockSyncedSlaves").flag(true) {
		opts.ReplicaWait = -1
	}
	return opts
}
