package pull

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/internal/sleep"
)

func TestAPullEnds(t *testing.T) {
	const short, long = 200 * time.Millisecond, time.Hour
	downloaded := func(bytes int) string {
		return fmt.Sprintf(`{"id":"layer","status":"Downloading","progressDetail":{"current":%d}}`, bytes)
	}
	for name, row := range map[string]struct {
		// report gives the engine's nth message. Without it, the engine never answers.
		report   func(n int) string
		reports  int
		limits   Limits
		expected string
	}{
		"complete":  {downloaded, 3, Limits{long, long}, ""},
		"refused":   {func(int) string { return `{"errorDetail":{"message":"denied"}}` }, 1, Limits{long, long}, "denied"},
		"silent":    {nil, 0, Limits{short, long}, "no progress for 200ms"},
		"repeating": {func(int) string { return downloaded(1) }, 1e6, Limits{short, long}, "no progress for 200ms"},
		"trickling": {downloaded, 1e6, Limits{time.Second, time.Second + short}, "did not end within 1.2s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if row.report == nil {
					<-r.Context().Done()
				}
				for n := 0; n < row.reports && sleep.For(r.Context(), 10*time.Millisecond) == nil; n++ {
					fmt.Fprintln(w, row.report(n))
					w.(http.Flusher).Flush()
				}
			}))
			defer server.Close()
			engine, err := client.New(client.WithHost("tcp://"+server.Listener.Addr().String()), client.WithAPIVersion(client.MaxAPIVersion))
			require.NoError(t, err)
			defer engine.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if err := PullImage(ctx, engine, "localhost/etcd", client.ImagePullOptions{}, row.limits); row.expected == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, row.expected)
			}
		})
	}
}
