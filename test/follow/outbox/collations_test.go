package outbox

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/corral/corral/internal/keys/fold"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// TestCollationsAgreeWithFold checks that texts which the server treats as equal share a canonical
// form. It pairs each character with another text of the same collation weight, and then builds
// random texts from those pairs.
func TestCollationsAgreeWithFold(t *testing.T) {
	t.Parallel()
	db := onMySQL.server(t, false).connect(t, "", "mysql", "")
	collations := []string{"utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_unicode_520_ci", "latin1_swedish_ci"}
	var version string
	Must(t, db.QueryRow("SELECT version()").Scan(&version))
	if !strings.Contains(version, "MariaDB") {
		collations = append(collations, "utf8mb4_0900_ai_ci")
	}

	for _, collation := range collations {
		pairs := equalPairs(t, db, collation)
		for _, pair := range pairs {
			wantCommonForm(t, collation, "x"+pair[0]+"x", "x"+pair[1]+"x")
		}

		const texts = 300
		random, equal := rand.New(rand.NewPCG(1, 2)), 0
		query := fmt.Sprintf("SELECT %s = %[1]s", collated("?", collation))
		for range texts {
			var a, b string
			for range 1 + random.IntN(6) {
				// The pairs are in the order of their characters, so this favours the common ones.
				pair := pairs[random.IntN(1+random.IntN(1+random.IntN(len(pairs))))]
				side := random.IntN(2)
				a += pair[side]
				b += pair[1-side]
			}
			b += strings.Repeat(" ", random.IntN(4)/3)
			var same bool
			Must(t, db.QueryRow(query, a, b).Scan(&same))
			if same {
				equal++
				wantCommonForm(t, collation, a, b)
			}
		}
		t.Logf("%s: %d pairs of characters, %d of texts", collation, len(pairs), equal)
		Equal(t, collation+" calls most of the texts equal", equal > texts/2, true)
	}
}

func collated(expression, collation string) string {
	charset, _, _ := strings.Cut(collation, "_")
	return fmt.Sprintf("CONVERT(%s USING %s) COLLATE %s", expression, charset, collation)
}

func wantCommonForm(t *testing.T, collation, a, b string) {
	forms := fold.Forms(a)
	if !slices.ContainsFunc(fold.Forms(b), func(form string) bool { return slices.Contains(forms, form) }) {
		t.Errorf("%s calls %+q and %+q equal, and they have no form in common", collation, a, b)
	}
}

// equalPairs pairs each character up to U+1FFFF with another text of its weight, if there is one.
func equalPairs(t *testing.T, db *sql.DB, collation string) (pairs [][2]string) {
	character := collated("CHAR(n USING utf32)", collation)
	rows, err := db.Query(`
		WITH RECURSIVE low(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM low WHERE n < 511),
			points(n) AS (SELECT 512 * high.n + low.n FROM low high, low WHERE high.n < 256)
		SELECT n, WEIGHT_STRING(` + character + `) FROM points
		WHERE n NOT BETWEEN 0xD800 AND 0xDFFF AND (n = ASCII('?') OR HEX(` + character + `) <> HEX('?'))
		ORDER BY n`)
	Must(t, err)
	defer rows.Close()

	var characters, weights []string
	firstOf := make(map[string]string) // firstOf maps each weight to its first character.
	for rows.Next() {
		var point rune
		var weight string
		Must(t, rows.Scan(&point, &weight))
		characters = append(characters, string(point))
		weights = append(weights, weight)
		if firstOf[weight] == "" {
			firstOf[weight] = string(point)
		}
	}
	Must(t, rows.Err())

	for i, weight := range weights {
		other, ok := textForWeight(weight, firstOf)
		if !ok {
			other = firstOf[weight]
		}
		if other != characters[i] {
			pairs = append(pairs, [2]string{characters[i], other})
		}
	}
	return pairs
}

// textForWeight returns a text with one character for each two bytes of a weight, such as "ss" for
// the weight of "ß".
func textForWeight(weight string, firstOf map[string]string) (text string, ok bool) {
	for unit := range slices.Chunk([]byte(weight), 2) {
		character, ok := firstOf[string(unit)]
		if !ok {
			return "", false
		}
		text += character
	}
	return text, true
}
