package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/lock"
	"github.com/corral/corral/telemetry/prom"
)

const (
	maxListing = 1000
	maxCents   = 1e12
	maxBody    = 4 << 10
)

var (
	errBadRequest = errors.New("bad request")
	validCategory = regexp.MustCompile(`^[a-z]{1,64}$`)
)

func (s *shop) routes() http.Handler {
	inFlight := prometheus.NewGauge(prometheus.GaugeOpts{Name: "shop_requests_in_flight", Help: "Requests being served."})
	registry := prometheus.NewRegistry()
	registry.MustRegister(inFlight, prom.NewCollector(s.caches, s.locks))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	for pattern, h := range map[string]http.Handler{
		"GET /products/{id}":               endpoint(s.getProduct),
		"GET /products":                    endpoint(s.getListing),
		"GET /products/{id}/bundle":        endpoint(s.getBundle),
		"PUT /products/{id}/price":         endpoint(s.putPrice),
		"POST /categories/{name}/discount": endpoint(s.postDiscount),
		"POST /products/{id}/orders":       endpoint(s.postOrder),
	} {
		mux.Handle(pattern, promhttp.InstrumentHandlerInFlight(inFlight, h))
	}
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, maxBody))
}

func (s *shop) getProduct(r *http.Request) (Product, error) {
	id, err := parseID(r.PathValue("id"))
	if err != nil {
		return Product{}, err
	}
	return s.catalog.product(r.Context(), id)
}

func (s *shop) getListing(r *http.Request) ([]Product, error) {
	var ids []int64
	for text := range strings.SplitSeq(r.FormValue("ids"), ",") {
		id, err := parseID(text)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
		if len(ids) > maxListing {
			return nil, fmt.Errorf("%w: a listing has %d ids at most", errBadRequest, maxListing)
		}
	}
	return s.catalog.list(r.Context(), ids)
}

func (s *shop) getBundle(r *http.Request) (Bundle, error) {
	id, err := parseID(r.PathValue("id"))
	if err != nil {
		return Bundle{}, err
	}
	return s.bundle(r.Context(), id)
}

func (s *shop) putPrice(r *http.Request) (Product, error) {
	id, badID := parseID(r.PathValue("id"))
	cents, badCents := parseNumber("cents", r.FormValue("cents"), maxCents)
	if err := errors.Join(badID, badCents); err != nil {
		return Product{}, err
	}
	if err := s.catalog.setPrice(r.Context(), id, cents); err != nil {
		return Product{}, err
	}
	return s.catalog.product(r.Context(), id)
}

func (s *shop) postDiscount(r *http.Request) (none struct{}, err error) {
	category := r.PathValue("name")
	if !validCategory.MatchString(category) {
		return none, fmt.Errorf("%w: a category is 1 to 64 lower-case letters", errBadRequest)
	}
	percent, err := parseNumber("percent", r.FormValue("percent"), 99)
	if err != nil {
		return none, err
	}
	return none, s.catalog.discount(r.Context(), category, percent)
}

func (s *shop) postOrder(r *http.Request) (Order, error) {
	id, err := parseID(r.PathValue("id"))
	if err != nil {
		return Order{}, err
	}
	return s.buy(r.Context(), id)
}

func parseID(text string) (int64, error) { return parseNumber("an id", text, math.MaxInt64) }

func parseNumber(what, text string, most int64) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 1 || n > most {
		return 0, fmt.Errorf("%w: %s must be a whole number from 1 to %d", errBadRequest, what, most)
	}
	return n, nil
}

// endpoint returns a handler that sends serve's result as JSON, or the HTTP status for its error.
func endpoint[T any](serve func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := serve(r)
		switch {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(result) // Encode fails only if the customer has disconnected.
		case r.Context().Err() != nil:
			http.Error(w, "the request was cancelled", http.StatusServiceUnavailable)
		case errors.Is(err, errBadRequest):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case isAny(err, cache.ErrNotFound, pgx.ErrNoRows):
			http.Error(w, "not found", http.StatusNotFound)
		case errors.Is(err, errSoldOut):
			http.Error(w, errSoldOut.Error(), http.StatusConflict)
		case isAny(err, lock.ErrNotAcquired, lock.ErrUnavailable, lock.ErrLost, errStaleToken, cache.ErrOverloaded):
			slog.Warn("a request was turned away", "route", r.Pattern, "error", err)
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		default:
			slog.Error("a request failed", "route", r.Pattern, "error", err)
			http.Error(w, "internal error", http.StatusInternalServerError)
		}
	}
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
