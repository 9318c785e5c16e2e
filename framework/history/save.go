package history

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sort"

	"github.com/anishathalye/porcupine"
)

// visualizedOperations is the number of operations that history.html shows on each side of a violation.
const visualizedOperations = 40

// Save creates directory and writes the history to history.json in it. If checkErr, the result of [Check], contains
// a violation, it also writes history.html: porcupine's visualization of the operations around the first one.
func (h *History) Save(directory string, checkErr error) error {
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(directory, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(directory, "history.json"), data, 0o644); err != nil {
		return err
	}
	violation, found := errors.AsType[*Violation](checkErr)
	if !found {
		return nil
	}
	v := newValidator(h)
	// These two checks record the cause of each change, which listPoints needs.
	v.checkAcknowledgedWrites()
	v.checkUnacknowledgedChanges(context.Background())
	points := v.listPoints()
	index := sort.Search(len(points), func(i int) bool { return points[i].revision >= violation.Revision })
	points = points[max(0, index-visualizedOperations):min(len(points), index+visualizedOperations)]
	validCount := 0
	for v.violations = nil; validCount < len(points); validCount++ {
		if v.checkPoint(points[validCount]); len(v.violations) > 0 {
			break
		}
	}
	model, operations := v.buildPorcupineInput(points, validCount)
	_, info := porcupine.CheckOperationsVerbose(model, operations, 0)
	return porcupine.VisualizePath(model, info, filepath.Join(directory, "history.html"))
}
