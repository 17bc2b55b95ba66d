package api

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func tokenFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestATokenNeverCrossesANetworkInClearNorShowsInAnError(t *testing.T) {
	for url, text := range map[string]string{
		"http://192.0.2.1": "secret", "192.0.2.1:9421": "secret", "https://u:secret@192.0.2.1": "x", "https://192.0.2.1": "secret twice",
	} {
		if _, err := New([]string{url}, tokenFile(t, text), ""); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestACallWaitsOutALimitAndGoesToTheTargetThatIsUp(t *testing.T) {
	down, calls := httptest.NewServer(http.NotFoundHandler()), 0
	defer down.Close()
	up := httptest.NewServer(http.HandlerFunc(func(answer http.ResponseWriter, request *http.Request) {
		if calls++; calls == 1 {
			http.Error(answer, `{"error": "too many"}`, http.StatusTooManyRequests)
		} else if request.Header.Get("Authorization") == "Bearer secret" {
			_, _ = io.WriteString(answer, `[{"name": "fast"}]`)
		}
	}))
	defer up.Close()
	client, err := New([]string{down.URL, up.URL + "/"}, tokenFile(t, "\ufeffsecret\r\n"), "")
	if err != nil {
		t.Fatal(err)
	}
	if pools, err := client.Pools(t.Context()); err != nil || len(pools) != 1 {
		t.Errorf("got %v, %v", pools, err)
	}
}
