package codec_test

import (
	"testing"
	"time"

	vmsgpack "github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/codec"
)

// user is about 300 bytes in MessagePack.
type user struct {
	ID        int64
	Name      string
	Email     string
	Bio       string
	Active    bool
	Score     float64
	Roles     []string
	Home      address
	CreatedAt time.Time
}

type address struct {
	Street, City string
	Zip          int
}

func sampleUser() user {
	return user{
		ID: 42, Name: "Sample User", Email: "sample.user@example.com", Active: true, Score: 98.5,
		Bio:       "Keeps bees on a roof in summer, and in winter writes about what they did, at some length and with many drawings.",
		Roles:     []string{"admin", "editor", "billing"},
		Home:      address{"12 Orchard Lane", "Springfield", 49007},
		CreatedAt: time.Date(2024, 5, 17, 9, 30, 0, 123456789, time.UTC),
	}
}

var benchmarked = []struct {
	name string
	codec.Codec
}{{"default", codec.Snappy(codec.Msgpack())}, {"json", codec.JSON()}, {"library", library{}}}

// library is the msgpack library alone, which checks no length and loses zones.
type library struct{}

func (library) Append(dst []byte, v any) ([]byte, error) {
	data, err := vmsgpack.Marshal(v)
	return append(dst, data...), err
}

func (library) Decode(data []byte, v any) error { return vmsgpack.Unmarshal(data, v) }

// A user takes 309 bytes and 9 allocations to decode with the default codec, and 363 and 17 with
// JSON.
func BenchmarkDecode(b *testing.B) {
	for _, c := range benchmarked {
		b.Run(c.name, func(b *testing.B) {
			u := sampleUser()
			data := encode(b, c, &u)
			b.ReportAllocs()
			for b.Loop() {
				u = user{}
				if err := c.Decode(data, &u); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(len(data)), "bytes")
		})
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, c := range benchmarked {
		b.Run(c.name, func(b *testing.B) {
			u, buf := sampleUser(), make([]byte, 0, 1024)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := c.Append(buf, &u); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
