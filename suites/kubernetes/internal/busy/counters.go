package busy

import (
	"errors"
	"fmt"
	"strconv"
)

// updateCounters are the annotations of a Pod that several writers update: the sequence number of each writer's last
// update, and the total of all updates. An update with an unknown result can be retried, and is counted once.
type updateCounters map[string]string

const totalKey = "total"

// errLostUpdate marks a broken guarantee, as opposed to a call that failed during a fault.
var errLostUpdate = errors.New("an update was lost or repeated")

func (c updateCounters) getCount(key string) int {
	number, _ := strconv.Atoi(c[key]) // A missing key counts as 0.
	return number
}

// applyUpdate records a writer's update. All of the writer's earlier updates must have been acknowledged.
func (c updateCounters) applyUpdate(writer string, sequence int) error {
	switch last := c.getCount(writer); last {
	case sequence:
	case sequence - 1:
		c[writer], c[totalKey] = strconv.Itoa(sequence), strconv.Itoa(c.getCount(totalKey)+1)
	default:
		return fmt.Errorf("%w: update %d of %s was acknowledged, but the object holds update %d", errLostUpdate, sequence-1, writer, last)
	}
	return nil
}

// verifyCounts compares the counters with each writer's acknowledged updates. No update may be in flight.
func (c updateCounters) verifyCounts(acknowledged map[string]int) error {
	sum := 0
	for writer, updateCount := range acknowledged {
		if c.getCount(writer) != updateCount {
			return fmt.Errorf("%w: %d updates of %s were acknowledged, but the object holds %d", errLostUpdate, updateCount, writer, c.getCount(writer))
		}
		sum += updateCount
	}
	if c.getCount(totalKey) != sum {
		return fmt.Errorf("%w: %d updates were acknowledged, but the object counts %d", errLostUpdate, sum, c.getCount(totalKey))
	}
	return nil
}
