package codec_test

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"log"
	"strings"

	"github.com/corral/corral/codec"
)

func ExampleMsgpack() {
	type Account struct {
		Name     string
		Password string `json:"-"`    // This field is cached despite its tag.
		Session  string `msgpack:"-"` // This field is not cached.
	}
	c := codec.Msgpack()
	data, err := c.Append(nil, &Account{Name: "root", Password: "hash", Session: "open"})
	if err != nil {
		log.Fatal(err)
	}
	var account Account
	if err := c.Decode(data, &account); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", account)
	// Output: {Name:root Password:hash Session:}
}

func ExampleSnappy() {
	c := codec.Snappy(codec.Raw())
	for _, page := range []string{"<p>short</p>", strings.Repeat("<p>long</p>", 1000)} {
		data, err := c.Append(nil, &page)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(len(page), "bytes, compressed:", len(data) < len(page))
	}
	// Output:
	// 12 bytes, compressed: false
	// 11000 bytes, compressed: true
}

func ExampleLimits() {
	limits := codec.Limits{MaxBytes: 1 << 20, MaxDepth: 2}
	c := limits.Snappy(limits.Msgpack())

	_, err := c.Append(nil, [][][]int{{{1}}})
	fmt.Println(err)
	// Output: codec: the value is cyclic, or nested deeper than Limits.MaxDepth, 2
}

type gobCodec struct{}

func (gobCodec) String() string { return "gob" }

func (gobCodec) Append(dst []byte, v any) ([]byte, error) {
	buf := bytes.NewBuffer(dst)
	err := gob.NewEncoder(buf).Encode(v)
	return buf.Bytes(), err
}

func (gobCodec) Decode(data []byte, v any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(v)
}

// A codec of your own can be wrapped like any other.
func ExampleCodec() {
	c := codec.Snappy(gobCodec{})
	data, err := c.Append(nil, &[]int{1, 2, 3})
	if err != nil {
		log.Fatal(err)
	}
	var numbers []int
	if err := c.Decode(data, &numbers); err != nil {
		log.Fatal(err)
	}
	fmt.Println(c, numbers)
	// Output: snappy(gob) [1 2 3]
}
