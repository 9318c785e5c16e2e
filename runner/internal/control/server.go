package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/scratch"
)

const maxRequestBytes = 64 << 10

// Server executes requests on one cluster, one at a time.
type Server struct {
	// SocketPath is the value for Variable.
	SocketPath string

	cluster   *framework.Cluster
	directory *scratch.Dir
	http      http.Server

	mu       sync.Mutex
	isClosed bool
}

// StartServer starts to serve requests for cluster. No other goroutine may change cluster until Close.
func StartServer(cluster *framework.Cluster) (*Server, error) {
	// Only its owner can enter the directory, so the socket is private from its creation, whatever the umask.
	directory, err := scratch.NewForSocket()
	if err != nil {
		return nil, fmt.Errorf("creating the control socket: %w", err)
	}
	s := &Server{SocketPath: filepath.Join(directory.Path, "control.sock"), cluster: cluster, directory: directory}
	listener, err := net.Listen("unix", s.SocketPath)
	if err == nil {
		if err = os.Chmod(s.SocketPath, 0o600); err != nil {
			listener.Close()
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("creating the control socket: %w; set TMPDIR to a local directory with a short path", err), directory.Remove())
	}
	s.http.Handler = http.HandlerFunc(s.serveRequest)
	go s.http.Serve(listener) //nolint:errcheck // If it fails, `fault` reports that it cannot connect.
	return s, nil
}

// Close cancels the current request, waits for it to end, and removes the socket.
func (s *Server) Close() error {
	err := s.http.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isClosed = true
	return errors.Join(err, s.directory.Remove())
}

func (s *Server) serveRequest(w http.ResponseWriter, r *http.Request) {
	var request Request
	var response Response
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&request); err != nil {
		response = Response{Error: "invalid request: " + err.Error(), IsRejected: true}
	} else {
		response = s.executeRequest(r.Context(), request)
	}
	_ = json.NewEncoder(w).Encode(response) // The client reports a missing response.
}

func (s *Server) executeRequest(ctx context.Context, request Request) (response Response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed || ctx.Err() != nil {
		return Response{Error: "the request was cancelled", IsRejected: true}
	}
	if err := s.cluster.Err(); err != nil {
		return Response{Error: "the cluster has failed: " + err.Error()}
	}
	verb, err := FindVerb(request.Verb)
	var members []*framework.Member
	if err == nil {
		members, err = s.selectMembers(ctx, verb, request.Members)
	}
	if err != nil {
		return Response{Error: err.Error(), IsRejected: true}
	}
	for _, m := range members {
		response.Members = append(response.Members, m.Name)
	}
	err = verb.execute(ctx, s.cluster, framework.FaultTarget{Members: members, Latency: request.Latency})
	if errors.Is(err, framework.ErrNoQuorum) {
		response.Note = "the process runs, but will serve only when it reaches a quorum: start or resume more members, or heal the cluster"
	} else if err != nil {
		response.Error = err.Error()
	}
	return response
}

// selectMembers resolves names, and checks that verb can be applied to each of the members.
func (s *Server) selectMembers(ctx context.Context, verb Verb, names []string) (selected []*framework.Member, err error) {
	if err := verb.checkAvailable(s.cluster.Config()); err != nil {
		return nil, err
	}
	members := s.cluster.Members()
	var choices []string
	for _, m := range members {
		choices = append(choices, m.Name)
	}
	hint := "choose " + strings.Join(choices, ", ") + " or leader"
	if len(names) == 0 {
		if !verb.defaultsToAll {
			return nil, fmt.Errorf("%s needs a member: %s", verb.Name, hint)
		}
		return slices.DeleteFunc(members, func(m *framework.Member) bool { return verb.checkMember(m) != nil }), nil
	}
	for _, name := range names {
		var m *framework.Member
		if index := slices.Index(choices, name); index >= 0 {
			m = members[index]
		} else if name != "leader" {
			return nil, fmt.Errorf("unknown member %.100q: %s", name, hint)
		} else if m, err = s.cluster.Leader(ctx); err != nil {
			return nil, fmt.Errorf("the cluster has no leader: %w", err)
		}
		if err := verb.checkMember(m); err != nil {
			return nil, fmt.Errorf("cannot %s %s: %w", verb.Name, m.Name, err)
		}
		if !slices.Contains(selected, m) {
			selected = append(selected, m)
		}
	}
	return selected, nil
}
