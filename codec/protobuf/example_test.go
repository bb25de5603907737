package protobuf_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/codec/protobuf"
)

func ExampleCodec() {
	client := cache.NewLocalClient()
	defer client.Close()
	flags, err := cache.New(client, "flags", cache.Options[string, *structpb.Value]{TTL: time.Minute, Codec: protobuf.Codec()})
	if err != nil {
		log.Fatal(err)
	}
	flag, err := flags.GetOrLoad(context.Background(), "theme", func(context.Context, string) (*structpb.Value, error) {
		return structpb.NewStringValue("dark"), nil
	})
	fmt.Println(flag.GetStringValue(), err)
	// Output: dark <nil>
}
