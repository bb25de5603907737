package protobuf_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/codec"
	"github.com/corral/corral/codec/protobuf"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

// A result is what readThrough observed.
type result[V any] struct {
	Values []V // For a value in Redis, these come from the loader, L1, L2 and the other L1.
	Loads  uint64
	Log    string
}

// readThrough reads one key of a new cache twice on each of two instances, with a loader that
// returns v.
func readThrough[V any](t *testing.T, server *Redis, c codec.Codec, v V) (r result[V]) {
	t.Helper()
	name := rand.Text()
	var log LogBuffer
	for range 2 {
		client, err := cache.NewClient(server.Client(t), cache.ClientOptions{Timeout: 20 * time.Second, Logger: log.Logger()})
		Must(t, err)
		t.Cleanup(func() { _ = client.Close() })
		messages, err := cache.New(client, name, cache.Options[int, V]{TTL: time.Hour, MaxLag: time.Hour, Codec: c})
		Must(t, err)

		for range 2 {
			got, err := messages.GetOrLoad(t.Context(), 1, func(context.Context, int) (V, error) { return v, nil })
			Must(t, err)
			r.Values = append(r.Values, got)
		}
		r.Loads += messages.Stats().Loads
	}
	r.Log = log.String()
	return r
}

func wantInRedis[V proto.Message](t *testing.T, server *Redis, v V) {
	t.Helper()
	for _, c := range []codec.Codec{protobuf.Codec(), codec.Snappy(protobuf.Codec())} {
		r := readThrough(t, server, c, v)
		Equal(t, "loads and log", fmt.Sprint(r.Loads, r.Log), "1")
		for _, got := range r.Values {
			if !proto.Equal(got, v) || got.ProtoReflect().IsValid() != v.ProtoReflect().IsValid() {
				t.Errorf("got %v, want %v", got, v)
			}
		}
	}
}

func TestMessagesAreCachedAndEqual(t *testing.T) {
	server := Start(t)
	v, err := structpb.NewValue(map[string]any{"a": []any{1, "", nil, false}, "long": strings.Repeat("x", 2000)})
	Must(t, err)
	packed, err := anypb.New(v)
	Must(t, err)
	twice, err := anypb.New(packed)
	Must(t, err)
	unknown := timestamppb.Now()
	unknown.ProtoReflect().SetUnknown([]byte{0xa0, 0x06, 0x01}) // This is field 100.
	wantInRedis(t, server, v)
	wantInRedis(t, server, (*structpb.Value)(nil))
	wantInRedis(t, server, &emptypb.Empty{})
	wantInRedis(t, server, unknown)
	wantInRedis(t, server, twice)
	wantInRedis(t, server, &anypb.Any{TypeUrl: "example.com/unknown", Value: []byte{1}})
	wantInRedis(t, server, &descriptorpb.UninterpretedOption_NamePart{}) // Its required fields are not set.
}

func refusal[V any](c codec.Codec) string {
	client := cache.NewLocalClient()
	defer client.Close()
	_, err := cache.New(client, "c", cache.Options[int, V]{TTL: time.Hour, Codec: c})
	return fmt.Sprint(err)
}

func TestRefusals(t *testing.T) {
	type embedding struct{ emptypb.Empty }
	for want, refusals := range map[string][]string{
		"package codec/protobuf": {refusal[*structpb.Value](nil), refusal[struct{ Extra []*structpb.Struct }](nil)},
		"not a pointer to a generated message": {
			refusal[string](protobuf.Codec()), refusal[proto.Message](protobuf.Codec()), refusal[*embedding](protobuf.Codec()),
			refusal[*dynamicpb.Message](protobuf.Codec()), refusal[[]*structpb.Value](codec.Snappy(protobuf.Codec())),
		},
	} {
		for _, got := range refusals {
			if strings.Count(got, want) != 1 {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
}

func TestAMessageWithNoOneofStillTakesTheDefaultCodec(t *testing.T) {
	sent := durationpb.New(time.Minute)
	proto.Size(sent) // This fills the message's size cache, which is not data.
	r := readThrough(t, Start(t), nil, sent)
	Equal(t, "loads, and the value from L2", fmt.Sprint(r.Loads, r.Values[2].AsDuration()), "1 1m0s")
}

// The default codec cannot write unknown fields, so such a message stays in L1.
func TestTheDefaultCodecKeepsUnknownFields(t *testing.T) {
	sent := durationpb.New(time.Minute)
	sent.ProtoReflect().SetUnknown([]byte{0xa0, 0x06, 0x01}) // This is field 100.
	r := readThrough(t, Start(t), nil, sent)
	Equal(t, "loads, one for each instance", r.Loads, 2)
	for _, got := range r.Values {
		Equal(t, "the message is equal, and a copy", proto.Equal(got, sent) && got != sent, true)
	}
}

// Duration and Timestamp have the same wire format, and the same layout in Go.
func TestAnotherMessagesDataDoesNotDecode(t *testing.T) {
	data, err := protobuf.Codec().Append(nil, new(durationpb.New(time.Second)))
	Must(t, err)
	var got *timestamppb.Timestamp
	for _, data := range [][]byte{data, data[:3]} {
		err := protobuf.Codec().Decode(data, &got)
		Equal(t, "error", fmt.Sprint(err, got), "codec/protobuf: the data was written with another schema <nil>")
	}
}

func TestDepth(t *testing.T) {
	nest := func(v *structpb.Value) *structpb.Value {
		return structpb.NewStructValue(&structpb.Struct{Fields: map[string]*structpb.Value{"a": v}})
	}
	deep := structpb.NewNullValue()
	for range 499 {
		deep = nest(deep)
	}
	wantInRedis(t, Start(t), deep)
	list := &structpb.ListValue{}
	cyclic := structpb.NewListValue(list)
	list.Values = []*structpb.Value{cyclic, cyclic}
	for _, v := range []*structpb.Value{nest(deep), cyclic} {
		_, err := protobuf.Codec().Append(nil, &v)
		Equal(t, "refused", strings.Contains(fmt.Sprint(err), "cyclic, or nested deeper"), true)
	}
}

func TestBytes(t *testing.T) {
	data, err := protobuf.Codec().Append([]byte("header"), new(durationpb.New(time.Second)))
	Equal(t, "as stored", fmt.Sprintf("%s %x %v", data[:6], data[6:], err), "header 8fea851d1977b4130801 <nil>")
}
