// Package api calls the HTTP API of a laneway target.
package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	maxAnswerBytes = 64 << 20
	maxConnections = 16 // the target works on 20 calls at once
	// An agent restarts within this. Kubernetes would wait ever longer after each failure.
	patience = 5 * time.Second
	pause    = 200 * time.Millisecond
)

// Error is a call that the target has refused.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
	Field   string `json:"field"`
}

func (e *Error) Error() string { return e.Message }

// GRPCStatus gives the code that tells a sidecar whether the call may still take effect.
func (e *Error) GRPCStatus() *status.Status {
	code, isKnown := map[int]codes.Code{
		http.StatusBadRequest:          codes.InvalidArgument,
		http.StatusUnprocessableEntity: codes.InvalidArgument,
		http.StatusUnauthorized:        codes.Unauthenticated,
		http.StatusForbidden:           codes.PermissionDenied,
		http.StatusNotFound:            codes.NotFound,
		http.StatusConflict:            codes.Aborted,
		http.StatusInsufficientStorage: codes.ResourceExhausted,
	}[e.Status]
	if !isKnown {
		code = codes.Unavailable
	}
	return status.New(code, e.Message)
}

// Is says whether the target has answered with this status.
func Is(err error, httpStatus int) bool {
	var refusal *Error
	return errors.As(err, &refusal) && refusal.Status == httpStatus
}

// Client may be used by several goroutines.
type Client struct {
	urls      []string // of targets that share their pools
	first     atomic.Int32
	tokenFile string
	http      *http.Client
}

func checkURL(text string) (string, error) {
	parts, err := url.Parse(strings.TrimSpace(text))
	if err != nil || parts.Hostname() == "" || parts.User != nil || strings.Trim(parts.Path, "/") != "" {
		return "", errors.New("--api must list URLs like https://192.0.2.1:9421")
	}
	address, _ := netip.ParseAddr(parts.Hostname())
	if parts.Scheme != "https" && (parts.Scheme != "http" || !address.IsLoopback()) {
		return "", fmt.Errorf("%s would show the token to the network; use https", parts.Host)
	}
	if parts.Port() == "" {
		parts.Host += ":9421"
	}
	return parts.Scheme + "://" + parts.Host, nil
}

// New makes no call yet, so the driver can start before its target.
func New(urls []string, tokenFile, caFile string) (*Client, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.Proxy = nil
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost = maxConnections, maxConnections
	transport.IdleConnTimeout = 2 * time.Second // less than the target's, or a call could meet its close
	if caFile != "" {
		authorities, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(bytes.TrimPrefix(authorities, []byte("\ufeff"))) {
			return nil, fmt.Errorf("%s holds no certificate in PEM form", caFile)
		}
	}
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client := &Client{tokenFile: tokenFile, http: &http.Client{Transport: transport, CheckRedirect: stay}}
	for _, each := range urls {
		checked, err := checkURL(each)
		if err != nil {
			return nil, err
		}
		client.urls = append(client.urls, checked)
	}
	_, err := client.token()
	return client, err
}

// token is read for each call, as its Secret may change.
func (c *Client) token() (string, error) {
	data, err := os.ReadFile(c.tokenFile)
	if err != nil {
		return "", fmt.Errorf("cannot read --token-file: %w", err)
	}
	if words := strings.Fields(strings.TrimPrefix(string(data), "\ufeff")); len(words) == 1 {
		return words[0], nil
	}
	return "", fmt.Errorf("%s must hold what `laneway token create` prints, and no more", c.tokenFile)
}

func (c *Client) send(ctx context.Context, method, address string, body []byte, answer any) error {
	token, err := c.token()
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return &Error{Status: http.StatusServiceUnavailable, Message: "cannot reach the target: " + err.Error()}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if err == nil && response.StatusCode < http.StatusMultipleChoices {
		if answer == nil || json.Unmarshal(text, answer) == nil {
			return nil
		}
	} else if refusal := (&Error{Status: response.StatusCode}); json.Unmarshal(text, refusal) == nil && refusal.Message != "" {
		return refusal
	}
	return &Error{Status: http.StatusServiceUnavailable, Message: request.URL.Host + " does not answer as a target does: " + response.Status}
}

// call goes to each target in turn, until one is available. Every call can be made twice.
func (c *Client) call(ctx context.Context, method, path string, order, answer any) (err error) {
	var body []byte
	if order != nil {
		if body, err = json.Marshal(order); err != nil {
			return err
		}
	}
	deadline := time.Now().Add(patience)
	for tried, place := 0, int(c.first.Load()); ctx.Err() == nil; {
		err = c.send(ctx, method, c.urls[place]+"/v1/"+path, body, answer)
		switch {
		case Is(err, http.StatusTooManyRequests):
			time.Sleep(pause)
		case Is(err, http.StatusServiceUnavailable):
			tried, place = tried+1, (place+1)%len(c.urls)
			c.first.Store(int32(place))
			if tried >= len(c.urls) && time.Now().After(deadline) {
				return err
			}
			time.Sleep(pause)
		default:
			return err
		}
	}
	if err == nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	return err
}
