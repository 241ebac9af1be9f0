package broker

import "time"

const (
	// checkInterval leaves a local transaction time to end on a busy machine.
	checkInterval = 200 * time.Millisecond
	maxChecks     = 15
)

// storeHalf keeps r out of sight until its transaction ends.
func (b *Broker) storeHalf(r *record) bool {
	r.sysFlag &^= sysRollback
	r.properties["__transactionId__"] = r.properties["UNIQ_KEY"]
	if !b.park(r, checkInterval, func(half *record) { b.checkBack(half, 1) }) {
		return false
	}
	b.halves[r.logOffset] = r
	return true
}

// checkBack asks a producer of the group about half, until the transaction ends.
// A turn with no producer to ask does not count.
func (b *Broker) checkBack(half *record, check int) {
	if b.halves[half.logOffset] == nil {
		return
	}
	half.properties["TRANSACTION_CHECK_TIMES"], half.properties["WAIT"] = decimal(check), "false"
	if check > maxChecks || half.properties.size() > maxPropertiesSize {
		return
	}
	for c := range b.conns {
		if !c.producerGroups[half.properties["PGROUP"]] {
			continue
		}
		b.halves[half.logOffset] = half
		c.push(&command{Code: reqCheckTransaction, body: b.appendRecord(nil, half), Fields: map[string]string{
			"commitLogOffset": decimal(half.logOffset),
			"msgId":           half.properties["UNIQ_KEY"],
			"transactionId":   half.properties["UNIQ_KEY"],
			"offsetMsgId":     b.offsetID(half),
		}})
		check++
		break
	}
	b.after(checkInterval, func() { b.checkBack(half.clone(), check) })
}

func (b *Broker) endTransaction(req *command) *command {
	offset, state := req.int("commitLogOffset"), req.int("commitOrRollback")
	half := b.halves[offset]
	if half == nil {
		return failure(resSystemError, "Find prepared transaction message failed")
	}
	switch state {
	case sysCommit:
		r := half.clone()
		r.sysFlag |= sysCommit
		r.properties.remove("REAL_TOPIC", "REAL_QID", "WAIT")
		b.store(r)
		delete(b.halves, offset)
	case sysRollback:
		delete(b.halves, offset)
	}
	return &command{}
}
