package msgpack

// The types of extension, for a reader that has no Go type to decode into.
const (
	ExtTime = extTime
	ExtType = extType
)

// Check returns an error unless data is exactly one MessagePack value, whose lengths can be
// trusted.
func (l Limits) Check(data []byte) error {
	_, err := l.scan(data, nil)
	return err
}
