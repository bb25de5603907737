package values_test

import (
	"encoding/json"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/guregu/null/v6"
	"github.com/guregu/null/v6/zero"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"golang.org/x/text/language"
	"gorm.io/datatypes"
	"gorm.io/gorm"

	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
)

var (
	birthday = time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC)
	lunch    = time.Date(2024, 3, 1, 12, 0, 0, 0, time.FixedZone("", 19800))
	sampleID = uuid.MustParse("6ba7b810-9dad-11d1-80b4-00c04fd430c8")
)

type settings struct {
	Theme  string   `json:"theme"`
	Muted  []string `json:"muted,omitempty"`
	Joined time.Time
	Limit  decimal.Decimal
	Raw    json.RawMessage
}

type member struct {
	gorm.Model
	ID       uuid.UUID // This field shadows the Model's ID.
	Born     datatypes.Date
	Wakes    datatypes.Time
	Home     datatypes.URL
	Raw      datatypes.JSON
	Extra    datatypes.JSONMap
	Settings datatypes.JSONType[settings]
	History  datatypes.JSONSlice[settings]
	Public   datatypes.UUID
	Nickname datatypes.NullString
	Mentor   *member
}

func TestGORM(t *testing.T) {
	p := newPair(t)
	m := member{
		Model: gorm.Model{ID: 1, CreatedAt: time.Now(), UpdatedAt: lunch, DeletedAt: gorm.DeletedAt{Time: birthday, Valid: true}},
		ID:    sampleID, Born: datatypes.Date(birthday), Wakes: datatypes.NewTime(6, 30, 0, 0), Raw: datatypes.JSON(`{"a": 1}`),
		Home:     datatypes.URL{Scheme: "https", User: url.UserPassword("ada", ""), Host: "example.com", Path: "/a b"},
		Settings: datatypes.NewJSONType(settings{"dark", []string{}, lunch, decimal.New(1990, -2), []byte(`{"a": 1}`)}),
		History:  []settings{{Joined: birthday}},
		Public:   datatypes.UUID(sampleID), Nickname: datatypes.NewNull(""), Mentor: &member{},
	}
	Must(t, m.Extra.Scan(`{"age": 42, "ratios": [0.5, 1e100], "none": null}`))
	Equal[any](t, "what a JSONMap holds", m.Extra["age"], json.Number("42"))
	wantInRedis(p, m)
	wantInRedis(p, map[datatypes.Date]*member{m.Born: &m})
	wantLocalOnly(p, member{Extra: datatypes.JSONMap{"born": m.Born}}, "member.Extra[]")
}

func TestNullable(t *testing.T) {
	p := newPair(t)
	type row struct {
		Text  null.String `msgpack:",omitempty"`
		Count null.Int
		Share null.Float
		Flag  null.Bool
		At    null.Time
		ID    null.Value[uuid.UUID]
		Zero  zero.String `msgpack:",omitempty"`
	}
	wantInRedis(p, []row{{}, {
		null.StringFrom(""), null.IntFrom(0), null.FloatFrom(0), null.BoolFrom(false),
		null.TimeFrom(birthday), null.ValueFrom(sampleID), zero.NewString("", true),
	}})
}

func TestDecimalsAndIdentifiers(t *testing.T) {
	p := newPair(t)
	price := decimal.RequireFromString("19.90")
	wantInRedis(p, []decimal.Decimal{{}, decimal.Zero, price, price.Sub(price), price.Div(decimal.NewFromInt(7)), price.Neg().Shift(80)})
	wantInRedis(p, []decimal.NullDecimal{{}, decimal.NewNullDecimal(price), {Valid: true}})
	wantInRedis(p, map[uuid.UUID]uuid.NullUUID{uuid.Nil: {}, sampleID: {UUID: sampleID, Valid: true}})
	wantInRedis(p, []language.Tag{{}, language.English, language.MustParse("de-CH-1996")})
	wantInRedis(p, struct{ Pattern *regexp.Regexp }{regexp.MustCompile(`^a+$`)})
	for _, v := range []any{sampleID, price, decimal.Decimal{}, null.StringFrom("a"), pgtype.Numeric{Int: big.NewInt(1), Valid: true}} {
		wantLocalOnly(p, struct{ Cell any }{v}, ".Cell")
	}
}

func TestRowsFromPgx(t *testing.T) {
	p := newPair(t)
	conn, err := pgx.Connect(t.Context(), pgtest.Start(t))
	Must(t, err)
	defer conn.Close(t.Context())

	type row struct { // sqlc generates structs like this one.
		Born    pgtype.Date
		Never   pgtype.Date
		Seen    pgtype.Timestamptz
		Plain   pgtype.Timestamp
		Price   pgtype.Numeric
		Nothing pgtype.Numeric
		Text    pgtype.Text
		ID      pgtype.UUID
		Span    pgtype.Interval
		Stay    pgtype.Range[pgtype.Date]
		Grid    pgtype.Array[pgtype.Int4]
		Network netip.Prefix
		Card    net.HardwareAddr
		JSON    []byte
	}
	rows, _ := conn.Query(t.Context(), `SELECT date '2024-03-01', date 'infinity', now(), timestamp '2024-03-01 12:00', 19.90, 0.00, '',
		gen_random_uuid(), interval '1 month 2 days', daterange('2024-03-01', NULL), ARRAY[[1, NULL], [3, 4]], cidr '192.0.2.0/24',
		macaddr '00:00:5e:00:53:01', jsonb '{"a": 1}'`)
	typed, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[row])
	Must(t, err)
	wantInRedis(p, []row{typed, {}})

	rows, _ = conn.Query(t.Context(), `SELECT date '2024-03-01' a, now() b, 1::int2 c, 1::int4 d, 1::int8 e, 1::float4 f, '' g, NULL h,
		gen_random_uuid() i, ARRAY[1, NULL] j, jsonb '{"a": [1]}' k, bytea '' l, inet '192.0.2.1' m`)
	untyped, err := pgx.CollectOneRow(rows, pgx.RowToMap)
	Must(t, err)
	wantInRedis(p, untyped)
}
