package endpoints

import (
	"context"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// readPage starts an instance, and reads a page whose value is that of the first key. A new
// instance has seen no write, so it must read the earlier records of the invalidation log.
func (f *fleet) readPage() (version int, built bool) {
	in := f.start(options{ReplicaLag: -1})
	defer in.client.Close()
	pages, err := cache.New(in.client, "pages", options{TTL: time.Hour, ReplicaLag: -1})
	Must(f, err)
	version, err = pages.GetOrLoad(ctx, "page", func(ctx context.Context, _ string) (int, error) {
		built = true
		values, err := in.GetOrLoadMany(ctx, keys[:1], f.loadMany)
		return values[keys[0]], err
	})
	Must(f, err)
	return version, built
}

func checkDerivedValues(f *fleet) {
	writer := f.start(options{})
	f.readPage()
	for name, write := range writes {
		Must(f, writer.Delete(ctx, "another key"))
		_, built := f.readPage()
		Equal(f, "built again after a write to another key", built, false)

		want := f.commit()
		Must(f, write(writer, want))
		version, _ := f.readPage()
		Equal(f, "the page after "+name, version, want)
	}
}

// checkLateSources checks that a new instance learns of a recent write from Redis. The writer has a
// shorter ReplicaLag than the fleet, so it must also prolong its write markers.
func checkLateSources(f *fleet) {
	long := options{ReplicaLag: 10 * time.Minute}
	writer := f.start(options{ReplicaLag: time.Millisecond})
	writer.first()
	f.start(long).first()
	expectProvisional := func(key string, want bool) {
		f.Helper()
		in := f.start(long)
		defer in.client.Close()
		_, err := in.GetOrLoadMany(ctx, []string{key}, f.loadMany)
		Must(f, err)
		info, err := in.Inspect(ctx, key)
		Must(f, err)
		Equal(f, "key "+key+" ends early", info.Remote && info.TTL < 2*long.ReplicaLag, want)
	}

	Must(f, writer.Delete(ctx, "deleted"))
	expectProvisional("deleted", true)
	expectProvisional("untouched", false)
	Must(f, writer.DeleteTags(ctx, "all"))
	expectProvisional("tagged", true)
	Must(f, writer.Clear(ctx)) // This also ends what Redis remembers of the tag.
	expectProvisional("cleared", true)
}
