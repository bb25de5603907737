package values_test

import (
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests check that what a type keeps out of its encoded form stays out of Redis.

const plainText = "4111-1111"

func encrypt(text string) []byte { return hex.AppendEncode(nil, []byte(text)) }

func decrypt(data []byte) (string, error) {
	text, err := hex.AppendDecode(nil, data)
	return string(text), err
}

type Encrypted struct{ Plain string }

func (e *Encrypted) MarshalText() ([]byte, error) { return encrypt(e.Plain), nil }
func (e *Encrypted) UnmarshalText(data []byte) (err error) {
	e.Plain, err = decrypt(data)
	return err
}

// nullEncrypted has the fields of guregu's null.String.
type nullEncrypted struct{ sql.NullString }

func (n nullEncrypted) MarshalText() ([]byte, error) { return encrypt(n.String), nil }
func (n *nullEncrypted) UnmarshalText(data []byte) (err error) {
	n.String, err = decrypt(data)
	n.Valid = len(data) > 0
	return err
}

// datedEncrypted inherits a MarshalBinary, which the msgpack library would prefer.
type datedEncrypted struct {
	time.Time
	Plain string
}

func (d datedEncrypted) MarshalText() ([]byte, error) { return encrypt(d.Plain), nil }
func (d *datedEncrypted) UnmarshalText(data []byte) (err error) {
	d.Plain, err = decrypt(data)
	return err
}

func wantEncryptedInRedis[V any](t *testing.T, p *pair, v V) {
	t.Helper()
	wantInRedis(p, v)
	stored := readThrough(p, cache.Options[int, V]{}, v).Stored
	Equal(t, "Redis has the plain text", strings.Contains(stored, plainText), false)
	Equal(t, "Redis has the marshaler's text", strings.Contains(stored, string(encrypt(plainText))), true)
}

func TestAMarshalerThatEncryptsIsUsed(t *testing.T) {
	p := newPair(t)
	secret := Encrypted{plainText}
	wantEncryptedInRedis(t, p, secret)
	wantEncryptedInRedis(t, p, []*Encrypted{nil, {}, &secret})
	wantEncryptedInRedis(t, p, map[Encrypted]Encrypted{secret: secret})
	wantEncryptedInRedis(t, p, struct {
		Encrypted
		ID int
	}{secret, 1})
	wantEncryptedInRedis(t, p, []nullEncrypted{{}, {sql.NullString{Valid: true}}, {sql.NullString{String: plainText, Valid: true}}})
	wantEncryptedInRedis(t, p, datedEncrypted{Plain: plainText})
	wantLocalOnly(p, nullEncrypted{sql.NullString{String: plainText}}, ".Valid")
	wantLocalOnly[any](p, secret, "Encrypted")
}

// interval is generic, and its marshaler shows more than one field.
type interval[T any] struct{ low, high T }

func (i interval[T]) MarshalJSON() ([]byte, error) { return json.Marshal([2]T{i.low, i.high}) }
func (i *interval[T]) UnmarshalJSON(data []byte) error {
	var ends [2]T
	err := json.Unmarshal(data, &ends)
	i.low = ends[0]
	i.high = ends[1]
	return err
}

// sealed is generic, and encrypts its contents.
type sealed[T ~string] struct{ value T }

func (s sealed[T]) GobEncode() ([]byte, error) { return encrypt(string(s.value)), nil }
func (s *sealed[T]) GobDecode(data []byte) error {
	text, err := decrypt(data)
	s.value = T(text)
	return err
}

func TestAGenericTypeIsWrittenByItsOwnMarshaler(t *testing.T) {
	p := newPair(t)
	wantInRedis(p, &interval[int]{1, 2})
	wantEncryptedInRedis(t, p, &sealed[string]{plainText})
}

type cardNumber string

func (cardNumber) String() string { return "****" }

type masked struct{ Number cardNumber }

func (m masked) MarshalText() ([]byte, error) { return []byte(m.Number.String()), nil }
func (m *masked) UnmarshalText(text []byte) error {
	m.Number = cardNumber(text)
	return nil
}

type maskedForLogs struct{ Name, Token string }

func (m maskedForLogs) MarshalText() ([]byte, error) { return []byte(m.Name), nil }

type birthYear time.Time

func (b birthYear) MarshalText() ([]byte, error) { return []byte(time.Time(b).Format("2006")), nil }
func (b *birthYear) UnmarshalText(text []byte) error {
	year, err := time.Parse("2006", string(text))
	*b = birthYear(year)
	return err
}

type redacted[T any] struct{ value T }

func (redacted[T]) MarshalJSON() ([]byte, error)       { return []byte(`"****"`), nil }
func (r *redacted[T]) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &r.value) }

type encryptedColumn[T ~string] struct{ value T }

func (e encryptedColumn[T]) Value() (driver.Value, error) { return encrypt(string(e.value)), nil }
func (e *encryptedColumn[T]) Scan(v any) error {
	text, err := decrypt(v.([]byte))
	e.value = T(text)
	return err
}

func TestWhatAMarshalerMasksStaysOutOfRedis(t *testing.T) {
	p := newPair(t)
	wantLocalOnly(p, struct{ Card masked }{masked{plainText}}, ".Card.Number")
	wantLocalOnly(p, struct{ Login maskedForLogs }{maskedForLogs{"Ada", plainText}}, ".Login: codec: its type has MarshalText")
	wantLocalOnly(p, struct{ Born birthYear }{birthYear(midnight)}, ".Born")
	wantLocalOnly(p, struct{ Key redacted[string] }{redacted[string]{plainText}}, ".Key")
	wantLocalOnly(p, struct{ Key encryptedColumn[string] }{encryptedColumn[string]{plainText}}, ".Key")
	Equal(t, "the plain text in the log", p.log.Count(plainText), 0)
}

// textTime loses the name of its zone, and with that its daylight saving time.
type textTime struct {
	At    time.Time
	Label string
}

func (s textTime) MarshalText() ([]byte, error)     { return s.At.MarshalText() }
func (s *textTime) UnmarshalText(text []byte) error { return s.At.UnmarshalText(text) }

func TestATimeKeepsItsZoneThroughAMarshaler(t *testing.T) {
	p := newPair(t)
	berlin, err := time.LoadLocation("Europe/Berlin")
	Must(t, err)
	wantInRedis(p, textTime{At: midnight})
	wantLocalOnly(p, textTime{At: noon.In(berlin)}, ".At: it comes back in another time zone")
}
