package session

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/transcript"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

const (
	transcriptFile = "transcript.txt"
	// storeKeyPrefix begins every key that a run writes to the store of --endpoints.
	storeKeyPrefix = "/etcdconform/"
)

func startTranscript(j job.Job) {
	if j.Store != nil {
		transcript.Start(storeKeyPrefix)
	} else {
		transcript.Start("")
	}
}

// markEnd ends the timeline of the spec's own actions. The teardown follows.
func (s *Session) markEnd() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.hasEnded && len(s.result.Timeline) > 0 {
		s.result.Timeline = append(s.result.Timeline, framework.Event{Time: time.Now(), Kind: "end", Detail: "the spec ended"})
	}
	s.hasEnded = true
}

// tearDown closes what the spec started, and saves the evidence if anything went wrong.
func (s *Session) tearDown() {
	s.markEnd()
	s.timeoutTimer.Stop()
	clusters := s.Clusters()
	getDirectory := func(index int) string {
		if len(clusters) == 1 {
			return s.Job.ArtifactDirectory
		}
		return filepath.Join(s.Job.ArtifactDirectory, fmt.Sprintf("cluster-%d", index+1))
	}
	var errs []error
	nameByAddress := map[string]string{}
	for i, c := range clusters {
		for _, m := range c.Members() {
			_, overridden := s.Job.Settings.MergeOverrides(m.Settings)
			s.AddOverrides(overridden...)
			if address, err := url.Parse(m.ClientURL()); err == nil {
				nameByAddress[address.Host] = m.Name
			}
		}
		if s.Job.KeepArtifacts {
			errs = append(errs, c.SaveData(getDirectory(i)))
		}
	}
	if !s.KeepsClusters || !s.hasObservations() {
		errs = append(errs, s.Close())
	}
	if s.Job.KeepArtifacts || errors.Join(errs...) != nil || s.hasObservations() {
		for i, c := range clusters {
			errs = append(errs, c.SaveLogs(getDirectory(i)))
		}
		errs = append(errs, s.saveTranscript(nameByAddress))
	}
	if err := errors.Join(errs...); err != nil {
		s.RecordFindings(outcome.ListFindings(fmt.Errorf("%w: cleaning up: %w", framework.ErrCannotJudge, err)), "")
	}
}

// Close closes the spec's clusters, and releases what must outlive them. A second call does nothing.
func (s *Session) Close() error {
	var errs []error
	for _, c := range s.Clusters() {
		// Close repeats the exits, which are findings of their own.
		if err := c.Close(); c.Err() == nil {
			errs = append(errs, err)
		}
	}
	s.recordMemberExits()
	for _, release := range s.releaseFuncs {
		errs = append(errs, release())
	}
	s.releaseFuncs = nil
	return errors.Join(errs...)
}

func (s *Session) saveTranscript(nameByAddress map[string]string) error {
	content := transcript.Format(nameByAddress)
	if content == "" {
		return nil
	}
	if err := os.MkdirAll(s.Job.ArtifactDirectory, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.Job.ArtifactDirectory, transcriptFile), []byte(content), 0o644)
}

func (s *Session) hasObservations() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.observations) > 0
}
